#pragma once

#include <thread>

namespace waypost {

// While it exists, a thread moves this process's heaps onto huge pages as they fill. A fork and an
// exit each walk the page tables, so that halves their cost once a framework is loaded. Doing it
// during the imports hides its own cost. It changes nothing on kernels before 6.1.
class HeapCollapser {
 public:
  HeapCollapser();

 private:
  std::jthread thread_;
};

}  // namespace waypost
