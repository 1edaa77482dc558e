#pragma once

#include <map>

#include "cluster/link.h"
#include "driver/executor.h"

namespace waypost {

// The controller's handle on one agent. The Fleet shares ownership of it with every attempt,
// pending checkpoint and call that uses the node, so a node with one owner is idle. Use it only on
// the event loop's thread.
struct Node {
  std::size_t id = 0;
  std::string name;  // The provider's name for the node.
  std::string host;
  std::string address;
  std::vector<std::string> gpus;  // The device name for each index of a Grant.
  std::unique_ptr<Link> link;     // It is null once the node is lost.
  bool is_leaving = false;        // Its trials must save and move to other nodes.
  bool exit_requested = false;
  bool has_sent_message = false;
  std::size_t open_calls = 0;
  double last_message_at = 0;  // It is a steady time.
  double last_used_at = 0;     // It is a steady time.

  void send(Value message, std::string_view bytes = {}) const {
    if (link) link->send(std::move(message), bytes);
  }
};
using NodePtr = std::shared_ptr<Node>;

// Tracks a cluster's nodes as they join, go idle and are lost. It exchanges messages with the
// provider, which gets the nodes from Ray or Slurm; python/waypost/_cluster/provider.py lists those
// messages.
//
// The cluster's executor owns it, and the context must outlive it. Use it only on the event loop's
// thread.
class Fleet {
 public:
  struct Callbacks {
    std::function<void(const NodePtr&, Value message, std::string bytes)> on_message;
    std::function<void(const Node&)> on_lost;
    std::function<void(std::size_t reservation)> on_no_room;
    std::function<void(const Value& message)> on_placed;
    std::function<void()> on_withdrawn;
  };

  Fleet(const ExecutorContext& context, Descriptor provider, Callbacks callbacks);

  // Returns null if no node has that id.
  NodePtr find(std::size_t id) const;
  // Returns null if no node has that name.
  NodePtr named(const std::string& name) const;
  void send_to_provider(Value message) { provider_.send(std::move(message)); }
  // Throws if the search cannot go on.
  void tick(double now, bool stalled, const Shortage& shortage);
  const std::string& waiting_reason() const { return obstacle_; }
  void request_exit_of_all();
  bool is_empty() const { return nodes_.empty(); }

 private:
  void on_provider_message(const Value& message);
  void add(const Value& agent);
  void on_node_message(std::size_t id, Value message, std::string bytes);
  void mark_leaving(Node& node);
  void remove_lost(std::size_t id);
  void release_if_idle(const NodePtr& node, double now, bool has_demand);
  void check_progress(double now, const Shortage& shortage);

  const ExecutorContext& context_;
  Callbacks callbacks_;
  Link provider_;
  std::size_t next_id_ = 0;
  std::map<std::size_t, NodePtr> nodes_;
  std::map<std::string, std::size_t> by_name_;
  // The pool's ids for the nodes that the provider has offered, which need no agent yet.
  std::map<std::string, std::size_t> offers_;
  Value limits_ = Value::Map();
  bool has_all_nodes_ = false;
  bool is_exiting_ = false;  // The driver has stopped retrying writes, and so must the nodes.
  Shortage shortage_;
  std::optional<double> stuck_since_;
  std::string status_;
  std::string obstacle_;
  std::optional<Error> failure_;
};

}  // namespace waypost
