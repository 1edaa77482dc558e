#include "cluster/fleet.h"

#include <algorithm>

#include "cluster/wire.h"

namespace waypost {
namespace {

constexpr double kStartingSeconds = 1800;  // Ray may be installing packages.
constexpr double kSilenceAtExitSeconds = 10;
// This is long enough for the provider to learn why the nodes have gone.
constexpr double kStuckSeconds = 2;

}  // namespace

Fleet::Fleet(const ExecutorContext& context, Descriptor provider, Callbacks callbacks)
    : context_(context),
      callbacks_(std::move(callbacks)),
      provider_(
          context.poller, Descriptor::duplicate(provider.get()),
          Descriptor::duplicate(provider.get()),
          [this](const Value& message, const std::string& /*bytes*/) {
            on_provider_message(message);
          },
          [this](const std::string& /*problem*/) {
            if (!failure_)
              failure_ = Error(ErrorKind::kRuntime, "The cluster can no longer be reached.");
          }) {}

NodePtr Fleet::find(std::size_t id) const {
  const auto found = nodes_.find(id);
  return found != nodes_.end() ? found->second : nullptr;
}

NodePtr Fleet::named(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? find(found->second) : nullptr;
}

void Fleet::on_provider_message(const Value& message) {
  const std::string& op = message.at("op").string();
  if (op == "placed") {
    callbacks_.on_placed(message);
  } else if (op == "no_room") {
    callbacks_.on_no_room(message.at("reservation").count());
  } else if (op == "agent") {
    add(message);
  } else if (op == "offer") {
    const std::size_t id = offers_[message.at("node").string()] = ++next_id_;
    context_.change_pool(
        [&](ResourcePool& pool) { pool.add_node(id, Resources(message.at("resources"))); });
  } else if (op == "withdraw") {
    const auto offer = offers_.extract(message.at("node").string());
    if (offer) context_.change_pool([&](ResourcePool& pool) { pool.remove_node(offer.mapped()); });
    callbacks_.on_withdrawn();
  } else if (op == "limits") {
    for (const auto& [name, limit] : message.map()) limits_.set(name, limit);
  } else if (op == "no_more_nodes") {
    has_all_nodes_ = true;
    context_.change_pool([](ResourcePool& pool) { pool.settle(); });
  } else if (op == "status") {
    status_ = message.at("text").string();
  } else if (op == "notice") {
    context_.console.notice(message.at("text").string());
  } else if (op == "fail" && !failure_) {
    failure_ = Error(ErrorKind::kRuntime, message.at("text").string());
  }
}

void Fleet::add(const Value& agent) {
  const std::size_t id = ++next_id_;
  const Descriptor socket(static_cast<int>(agent.at("descriptor").integer()));
  const auto node =
      std::make_shared<Node>(Node{id, agent.at("node").string(), agent.at("host").string(),
                                  agent.at("address").string(), agent.at("gpus").strings()});
  node->last_message_at = node->last_used_at = system_clock().steady();
  node->link = std::make_unique<Link>(
      context_.poller, Descriptor::duplicate(socket.get()), Descriptor::duplicate(socket.get()),
      [this, id](Value message, std::string bytes) {
        on_node_message(id, std::move(message), std::move(bytes));
      },
      [this, id](const std::string& problem) {
        if (!problem.empty()) {
          context_.console.notice(text("Node {} sent an invalid message, and is no longer used. {}",
                                       find(id)->host, problem));
        }
        remove_lost(id);
      });
  nodes_[id] = node;
  by_name_[node->name] = id;
  if (const Value& resources = agent["resources"]; !resources.is_null()) {
    context_.change_pool([&](ResourcePool& pool) { pool.add_node(id, Resources(resources)); });
  }
}

void Fleet::on_node_message(std::size_t id, Value message, std::string bytes) {
  const NodePtr node = find(id);
  node->last_message_at = system_clock().steady();
  node->has_sent_message = true;
  const Value& op = message.at("op");
  if (op == "leaving") {
    mark_leaving(*node);
    send_to_provider(Value::Map{{"op", "leaving"}, {"node", node->name}});
  } else if (op == "notice") {
    context_.console.notice(text("{}: {}", node->host, message.at("text").string()));
  } else if (op == "fatal") {
    const Error error = *wire::decode_error(message.at("error"));
    if (!failure_) failure_ = Error(error.kind(), text("On {}: {}", node->host, error.what()));
  } else {
    callbacks_.on_message(node, std::move(message), std::move(bytes));
  }
}

void Fleet::mark_leaving(Node& node) {
  if (std::exchange(node.is_leaving, true)) return;
  context_.change_pool([&](ResourcePool& pool) { pool.remove_node(node.id); });
}

void Fleet::remove_lost(std::size_t id) {
  const NodePtr node = std::move(nodes_.extract(id).mapped());
  if (by_name_[node->name] == id) by_name_.erase(node->name);
  node->link.reset();
  if (!node->exit_requested && std::exchange(has_all_nodes_, false)) {
    // The provider may start another agent there, and then says again that all have come.
    context_.change_pool([](ResourcePool& pool) { pool.settle(false); });
  }
  mark_leaving(*node);
  // The provider must learn of the loss before the releases, or it would reuse those reservations.
  send_to_provider(
      Value::Map{{"op", "lost"}, {"node", node->name}, {"as_told", node->exit_requested}});
  if (!node->exit_requested && !failure_) {
    context_.console.notice(text("Node {} was lost.", node->host));
  }
  callbacks_.on_lost(*node);
}

void Fleet::tick(double now, bool stalled, const Shortage& shortage) {
  if (std::exchange(shortage_, shortage) != shortage) {
    send_to_provider(Value::Map{{"op", "demand"},
                                {"resources", shortage.each.resources.to_value()},
                                {"ranks", shortage.each.ranks},
                                {"trials", shortage.trials}});
  }
  const bool begins_exit = !is_exiting_ && !context_.disk_monitor.is_retrying();
  is_exiting_ = is_exiting_ || begins_exit;
  std::vector<std::size_t> silent;
  for (const auto& [id, node] : nodes_) {
    if (begins_exit) node->send(Value::Map{{"op", "cancel_retries"}});
    if (stalled) node->last_message_at = now;
    const double timeout = node->has_sent_message
                               ? limits_["silence_s"].as_number().value_or(INFINITY)
                               : kStartingSeconds;
    if (now - node->last_message_at > (is_exiting_ ? kSilenceAtExitSeconds : timeout)) {
      silent.push_back(id);
    }
    release_if_idle(node, now, shortage.trials > 0);
  }
  for (const std::size_t id : silent) remove_lost(id);
  check_progress(now, shortage);
  if (failure_) throw Error(*failure_);
}

void Fleet::release_if_idle(const NodePtr& node, double now, bool has_demand) {
  const bool is_idle = node.use_count() == 1;
  if (!is_idle || has_demand) node->last_used_at = now;
  if (now - node->last_used_at > limits_["idle_s"].as_number().value_or(INFINITY))
    mark_leaving(*node);
  if (node->is_leaving && is_idle && !std::exchange(node->exit_requested, true)) {
    node->send(Value::Map{{"op", "exit"}});
  }
}

void Fleet::check_progress(double now, const Shortage& shortage) {
  obstacle_ = shortage.trials > 0 ? status_ : "";
  if (!shortage.is_stuck) {
    stuck_since_.reset();
    return;
  }
  if (!stuck_since_) stuck_since_ = now;
  const auto staying = static_cast<std::size_t>(
      std::ranges::count_if(nodes_, [](const auto& each) { return !each.second->is_leaving; }));
  const bool is_complete =
      has_all_nodes_ || staying >= limits_["max_nodes"].optional_count().value_or(SIZE_MAX);
  const double timeout =
      is_complete ? kStuckSeconds : limits_["wait_for_nodes_s"].as_number().value_or(INFINITY);
  if (now - *stuck_since_ < timeout || failure_) return;
  if (shortage.is_of_one_trial && staying + offers_.size() > 0) {
    context_.change_pool([&](ResourcePool& pool) { pool.give_up_on(shortage.each); });
    stuck_since_.reset();
    return;
  }
  failure_ = Error(ErrorKind::kRuntime,
                   text("The next trial needs {}, which does not fit on the cluster's {} "
                        "node(s){}. Ask for less, or add nodes, and resume the search.",
                        describe(shortage.each), std::max(staying, offers_.size()),
                        is_complete ? "" : text(" after {:g} s of waiting for more", timeout)));
}

void Fleet::request_exit_of_all() {
  for (const auto& [id, node] : nodes_) {
    if (!std::exchange(node->exit_requested, true)) node->send(Value::Map{{"op", "exit"}});
  }
  send_to_provider(
      Value::Map{{"op", "demand"}, {"resources", Value::Map()}, {"ranks", 1}, {"trials", 0}});
}

}  // namespace waypost
