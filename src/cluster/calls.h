#pragma once

#include <future>
#include <map>

#include "cluster/link.h"

namespace waypost {

// What an agent's store threads ask of the controller's process, and wait for.
class Calls {
 public:
  struct Answer {
    Value value;
    std::string bytes;
  };

  explicit Calls(Link& link) : link_(link) {}

  // Not on the loop's thread, which brings the answer. Throws the controller's error.
  Answer call(std::string_view method, Value arguments = Value::Map(), std::string_view bytes = {});
  void on_answer(Value message, std::string bytes);
  // Every call fails from now on.
  void close();

 private:
  Link& link_;
  std::mutex mutex_;
  std::size_t next_id_ = 0;
  std::map<std::size_t, std::promise<Answer>> waiting_;
  bool is_closed_ = false;
};

}  // namespace waypost
