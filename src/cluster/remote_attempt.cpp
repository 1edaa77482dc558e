#include "cluster/remote_attempt.h"

#include <algorithm>

#include "cluster/wire.h"

namespace waypost {

void RemoteAttempt::RemoteRank::reply(const command::Reply& reply) {
  send("reply", {{"stop", reply.decision != Decision::kContinue},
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
             [this](Event event) { pass_on(std::move(event)); }) {}

void RemoteAttempt::begin(std::vector<Seat> seats, const LogOptions& logs) {
  std::ranges::stable_sort(seats, {}, [](const Seat& seat) { return seat.node->id; });
  std::vector<std::pair<NodeHold, Seats>> sections;
  for (std::size_t rank = 0; rank < seats.size(); ++rank) {
    const auto& [node, gpus] = seats[rank];
    if (sections.empty() || sections.back().first != node)
      sections.emplace_back(node, Seats{rank, 0});
    Seats& section = sections.back().second;
    ++section.ranks;
    section.gpus.insert(section.gpus.end(), gpus.begin(), gpus.end());
    const auto& added = ranks_.emplace_back(std::make_shared<RemoteRank>());
    std::tie(added->node, added->trial, added->rank) = std::tie(node, start_.trial, rank);
    group_.add(added, TrialLog(context_.directory, context_.console, logs, start_, rank));
  }
  const Node& first = *seats.front().node;
  emit_(event::Placed{start_.trial, first.host, first.address});
  for (std::size_t index = 0; index < sections.size(); ++index) {
    auto& [node, section] = sections[index];
    if (sections.size() > 1) {
      section.node = Value::Map{{"rank", index},
                                {"nodes", sections.size()},
                                {"first_rank", section.first_rank},
                                {"ranks", section.ranks},
                                {"first_address", first.address}};
    }
    if (start_.restore)
      pending_checkpoints_.note_known(*node, start_.restore->directory, start_.restore->name);
    node->send(wire::encode(start_, std::move(section)));
  }
}

void RemoteAttempt::on_event(std::size_t rank, Event event) {
  NodeHold& node = ranks_.at(rank)->node;
  if (auto* failed = std::get_if<event::RestoreFailed>(&event)) {
    damage_ = std::move(*failed);
    group_.kill();
    event = event::WorkerEnded{.trial = start_.trial, .killed = true};
  }
  // The trial may go on from it on another node, so it counts only once it is written.
  if (PendingCheckpointRef* pending = pending_checkpoint_in(event))
    *pending = {pending_checkpoints_.hold(node, pending->handle), pending->cursor};
  std::visit(
      [&](auto& any) {
        if constexpr (requires { any.signalled; })
          any.signalled = any.signalled || node->is_leaving;
      },
      event);
  if (auto* ended = std::get_if<event::WorkerEnded>(&event)) {
    // The signal for the whole job may well have ended one of its subprocesses.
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

void RemoteAttempt::pass_on(Event event) {
  if (damage_ && std::holds_alternative<event::WorkerEnded>(event)) event = *damage_;
  emit_(std::move(event));
}

}  // namespace waypost
