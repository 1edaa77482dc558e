#pragma once

#include <cstddef>
#include <thread>

namespace waypost {

inline constexpr std::size_t kHugePageBytes = 2U << 20U;

// Returns the distance from `address` to the next boundary of a huge page.
std::size_t bytes_to_huge_page(const void* address);

// Asks the kernel to back a range with huge pages. With small pages, faulting in fresh memory takes
// longer than filling it.
void prefer_huge_pages(char* start, std::size_t size);

// Moves a range onto huge pages at once. Returns false on kernels before 6.1, or if no huge page is
// free.
bool collapse_to_huge_pages(void* start, std::size_t size);

// Owns a thread that moves this process's heaps onto huge pages as they fill. A fork and an exit
// each walk the page tables, so this halves their cost once a framework is loaded. Running it
// during the imports hides its own cost. It has no effect on kernels before 6.1. The destructor
// stops the thread.
class HeapCollapser {
 public:
  HeapCollapser();

 private:
  std::jthread thread_;
};

}  // namespace waypost
