#pragma once

#include <future>
#include <map>

#include "cluster/link.h"

namespace waypost {

// Makes blocking calls from an agent's background threads to the FileService in the controller's
// process. The AgentServer owns it, and the link must outlive it. It is thread-safe.
class RpcClient {
 public:
  struct Answer {
    Value value;
    std::string bytes;
  };

  explicit RpcClient(Link& link) : link_(link) {}

  // Waits for the answer, and throws the controller's error if there is one. Never call it on the
  // event loop's thread, which has to deliver that answer.
  Answer call(std::string_view method, Value arguments = Value::Map(), std::string_view bytes = {});
  void on_answer(Value message, std::string bytes);
  // Fails the calls that are waiting, and all later ones.
  void close();

 private:
  Link& link_;
  std::mutex mutex_;
  std::size_t next_id_ = 0;
  std::map<std::size_t, std::promise<Answer>> waiting_;
  bool is_closed_ = false;
};

}  // namespace waypost
