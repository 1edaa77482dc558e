#pragma once

#include <map>

#include "cluster/link.h"
#include "driver/executor.h"

namespace waypost {

// The controller's end of one agent. Whoever has work on it holds it.
struct Node {
  std::size_t id = 0;
  std::string name;  // The provider's.
  std::string host;
  std::string address;
  std::vector<std::string> gpus;  // The device name for each index of a Grant.
  std::unique_ptr<Link> link;     // Null once it is lost.
  bool is_leaving = false;        // Its trials are to save and go elsewhere.
  bool is_dismissed = false;
  bool has_spoken = false;
  std::size_t open_calls = 0;
  double heard_at = 0;  // These two are steady times.
  double used_at = 0;

  void send(Value message, std::string_view bytes = {}) const {
    if (link) link->send(std::move(message), bytes);
  }
};
using NodeHold = std::shared_ptr<Node>;

// The nodes that a provider brings, and the conversation with it. The provider speaks to the
// cluster's engine; python/waypost/_cluster/provider.py lists the messages.
class Fleet {
 public:
  struct Callbacks {
    std::function<void(const NodeHold&, Value message, std::string bytes)> on_message;
    std::function<void(const Node&)> on_lost;
    std::function<void(const Value& placement)> on_placed;
    std::function<void()> on_withdrawn;
  };

  Fleet(const ExecutorContext& context, Descriptor provider, Callbacks callbacks);

  // Null if there is none, here and in the next.
  NodeHold find(std::size_t id) const;
  NodeHold named(const std::string& name) const;
  void tell_provider(Value message) { provider_.send(std::move(message)); }
  // Throws if the search cannot go on.
  void tick(double now, bool stalled, const Shortage& shortage);
  const std::string& obstacle() const { return obstacle_; }
  void dismiss_all();
  bool is_empty() const { return nodes_.empty(); }

 private:
  void hear_provider(const Value& message);
  void add(const Value& agent);
  void hear(std::size_t id, Value message, std::string bytes);
  void retire(Node& node);
  void lose(std::size_t id);
  void look_after(const NodeHold& node, double now, bool is_wanted);
  void check_progress(double now, const Shortage& shortage);

  const ExecutorContext& context_;
  Callbacks callbacks_;
  Link provider_;
  std::size_t next_id_ = 0;
  std::map<std::size_t, NodeHold> nodes_;
  std::map<std::string, std::size_t> by_name_;
  std::map<std::string, std::size_t> offers_;  // Ids in the pool, of nodes that need no agent yet.
  Value terms_ = Value::Map();
  bool is_settled_ = false;
  bool is_patient_ = true;
  Shortage shortage_;
  std::optional<double> stuck_since_;
  std::string status_;
  std::string obstacle_;
  std::optional<Error> failure_;
};

}  // namespace waypost
