#pragma once

#include "agent/rank.h"
#include "agent/rank_monitor.h"
#include "agent/trial_log.h"

namespace waypost {

// Makes the ranks of one attempt look like a single worker to the controller. It forwards a request
// once every rank has made it, and sends the answer to all of them.
//
// The local executor or a RemoteAttempt owns it, and `pending_checkpoints` must outlive it. Use it
// only on the event loop's thread.
class TrialGroup final : public RankListener {
 public:
  TrialGroup(std::size_t trial, std::size_t ranks, PendingCheckpoints& pending_checkpoints,
             EventSink emit);

  // Call this once for each rank, in order.
  void add(std::shared_ptr<Rank> rank, TrialLog log);
  void reply(const command::Reply& reply);
  void kill();
  // Fails the attempt if its ranks have deadlocked or timed out. Set `restart_timers` if the time
  // since the last call must not count.
  void tick(double now, const TimeLimits& limits, bool restart_timers);

  void on_event(std::size_t rank, Event event) override;
  void on_gather(std::size_t rank, std::string activity, Value value) override;
  void on_notification(std::size_t rank, const Value& message) override;
  void on_output(std::size_t rank, Stream stream, std::string_view bytes) override {
    ranks_[rank].log.write(stream, bytes);
  }

 private:
  struct Member {
    std::shared_ptr<Rank> session;
    TrialLog log;
    std::optional<Event> request;
    Value gather_value;
    bool has_ended = false;
  };

  bool is_ending() const { return kill_requested_ || !error_.is_null(); }
  std::string describe(const Event& request) const;
  bool completes_barrier(std::size_t rank, std::string activity);
  void forward_requests();
  void on_ended(std::size_t rank, event::WorkerEnded ended);
  void note_failure(std::size_t rank, Value error);
  void fail(Value error);
  void kill_ranks();
  void drop_requests();

  PendingCheckpoints& pending_checkpoints_;
  EventSink emit_;
  std::vector<Member> ranks_;
  RankMonitor monitor_;
  std::size_t reports_ = 0;
  bool has_gathered_ = false;    // The timeouts apply only after the ranks' first gather.
  bool kill_requested_ = false;  // `kill` was called, and no rank had failed before that.
  bool has_killed_ranks_ = false;
  bool is_interrupted_ = false;  // A rank failed after a signal from outside.
  event::WorkerEnded ended_event_;
  Value error_;
  // It is set when a rank fails because it lost a peer. The group waits until then for that peer's
  // own error, which is the root cause, before it kills the ranks.
  std::optional<double> root_cause_deadline_;
};

}  // namespace waypost
