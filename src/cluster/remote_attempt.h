#pragma once

#include "agent/node_agent.h"
#include "agent/trial_group.h"
#include "cluster/remote_checkpoints.h"

namespace waypost {

// The controller's side of an attempt whose ranks run on other machines. It owns their TrialGroup,
// and each node has a HostedAttempt as the other side. The cluster's executor owns it. The context
// and `pending_checkpoints` must outlive it. Use it only on the event loop's thread.
class RemoteAttempt {
 public:
  struct RankPlacement {
    NodePtr node;
    std::vector<std::string> gpus;
  };

  // The last event that `emit` receives ends the attempt. `emit` must not destroy the attempt.
  RemoteAttempt(const ExecutorContext& context, RemoteCheckpoints& pending_checkpoints,
                command::StartTrial start, EventSink emit);

  // Starts the ranks. `placements` has an entry for each.
  void begin(std::vector<RankPlacement> placements, const LogOptions& logs);
  bool has_begun() const { return !ranks_.empty(); }
  const Grant& grant() const { return start_.grant; }
  TrialGroup& group() { return group_; }

  void on_event(std::size_t rank, Event event);
  void on_lost(const Node& node);

 private:
  struct RemoteRank final : Rank {
    void reply(const command::Reply& reply) override;
    void answer_gather(const Value& values) override { send("gathered", {{"values", values}}); }
    void kill() override { send("kill", {}); }
    void send(std::string_view op, Value::Map fields) const;

    NodePtr node;  // It is null once the rank has ended.
    std::size_t trial = 0;
    std::size_t rank = 0;
  };

  void forward(Event event);

  const ExecutorContext& context_;
  RemoteCheckpoints& pending_checkpoints_;
  command::StartTrial start_;
  EventSink emit_;
  TrialGroup group_;
  std::vector<std::shared_ptr<RemoteRank>> ranks_;
  std::optional<event::RestoreFailed> restore_failure_;
};

}  // namespace waypost
