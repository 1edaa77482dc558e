#pragma once

#include "agent/node_agent.h"
#include "agent/trial_group.h"
#include "cluster/remote_checkpoints.h"

namespace waypost {

// One attempt of a trial whose ranks run on other machines.
class RemoteAttempt {
 public:
  struct Seat {
    NodeHold node;
    std::vector<std::string> gpus;
  };

  // `emit` gets the attempt's end last, and must not destroy it then.
  RemoteAttempt(const ExecutorContext& context, RemoteCheckpoints& pending_checkpoints,
                command::StartTrial start, EventSink emit);

  // A seat for each rank.
  void begin(std::vector<Seat> seats, const LogOptions& logs);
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

    NodeHold node;  // Null once it has ended.
    std::size_t trial = 0;
    std::size_t rank = 0;
  };

  void pass_on(Event event);

  const ExecutorContext& context_;
  RemoteCheckpoints& pending_checkpoints_;
  command::StartTrial start_;
  EventSink emit_;
  TrialGroup group_;
  std::vector<std::shared_ptr<RemoteRank>> ranks_;
  std::optional<event::RestoreFailed> damage_;
};

}  // namespace waypost
