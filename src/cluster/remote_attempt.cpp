#include "cluster/remote_attempt.h"

#include <algorithm>

#include "cluster/wire.h"

namespace waypost {

void RemoteAttempt::RemoteRank::reply(const command::Reply& reply) {
  send("reply", {{"decision", decision_name(reply.decision)},
                 {"save", reply.save},
                 {"error", wire::encode(reply.error)}});
}

void RemoteAttempt::RemoteRank::send(std::string_view op, Value::Map fields) const {
  if (!node) return;
  fields.insert(fields.end(), {{"op", op}, {"trial", trial}, {"rank", rank}});
  node->send(std::move(fields));
}

RemoteAttempt::RemoteAttempt(const ExecutorContext& context, RemoteCheckpoints& pending_checkpoints,
                             command::StartTrial start, EventSink emit)
    : context_(context),
      pending_checkpoints_(pending_checkpoints),
      start_(std::move(start)),
      emit_(std::move(emit)),
      group_(start_.trial, start_.grant.ranks, pending_checkpoints,
             [this](Event event) { forward(std::move(event)); }) {}

void RemoteAttempt::begin(std::vector<RankPlacement> placements, const LogOptions& logs) {
  std::ranges::stable_sort(placements, {},
                           [](const RankPlacement& placement) { return placement.node->id; });
  std::vector<std::pair<NodePtr, NodeRanks>> by_node;
  for (std::size_t rank = 0; rank < placements.size(); ++rank) {
    const auto& [node, gpus] = placements[rank];
    if (by_node.empty() || by_node.back().first != node)
      by_node.emplace_back(node, NodeRanks{.first_rank = rank, .ranks = 0});
    NodeRanks& node_ranks = by_node.back().second;
    ++node_ranks.ranks;
    node_ranks.gpus.insert(node_ranks.gpus.end(), gpus.begin(), gpus.end());
    const auto& added = ranks_.emplace_back(std::make_shared<RemoteRank>());
    std::tie(added->node, added->trial, added->rank) = std::tie(node, start_.trial, rank);
    group_.add(added, TrialLog(context_.directory, context_.console, logs, start_, rank));
  }
  const Node& first = *placements.front().node;
  emit_(event::Placed{start_.trial, first.host, first.address, by_node.size()});
  for (std::size_t index = 0; index < by_node.size(); ++index) {
    auto& [node, node_ranks] = by_node[index];
    if (by_node.size() > 1) {
      node_ranks.node = Value::Map{{"rank", index},
                                   {"nodes", by_node.size()},
                                   {"first_rank", node_ranks.first_rank},
                                   {"ranks", node_ranks.ranks},
                                   {"first_address", first.address}};
    }
    if (start_.restore)
      pending_checkpoints_.note_cached_on(*node, start_.restore->directory, start_.restore->name);
    node->send(wire::encode(start_, std::move(node_ranks)));
  }
}

void RemoteAttempt::on_event(std::size_t rank, Event event) {
  NodePtr& node = ranks_.at(rank)->node;
  if (auto* failed = std::get_if<event::RestoreFailed>(&event)) {
    restore_failure_ = std::move(*failed);
    group_.kill();
    event = event::WorkerEnded{.trial = start_.trial, .killed = true};
  }
  // The checkpoint is never marked as in memory, because the trial may resume on another node.
  if (PendingCheckpointRef* pending = pending_checkpoint_in(event))
    *pending = {pending_checkpoints_.add(node, pending->handle), pending->cursor};
  std::visit(
      [&](auto& any) {
        if constexpr (requires { any.signalled; })
          any.signalled = any.signalled || node->is_leaving;
      },
      event);
  if (auto* ended = std::get_if<event::WorkerEnded>(&event)) {
    // The signal that warned the whole job may have ended one of the trial's subprocesses.
    if (node->is_leaving && !ended->error.is_null()) ended->error.set("interrupted", true);
    node.reset();
  }
  group_.on_event(rank, std::move(event));
}

void RemoteAttempt::on_lost(const Node& node) {
  const Value error = Value::Map{{"type", "WorkerError"},
                                 {"message", text("The trial's node {} was lost.", node.host)},
                                 {"interrupted", true}};
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (ranks_[rank]->node.get() == &node) on_event(rank, event::WorkerEnded{start_.trial, error});
  }
}

void RemoteAttempt::forward(Event event) {
  if (restore_failure_ && std::holds_alternative<event::WorkerEnded>(event))
    event = *restore_failure_;
  emit_(std::move(event));
}

}  // namespace waypost
