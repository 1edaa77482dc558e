#pragma once

#include "agent/rank.h"
#include "agent/rank_monitor.h"
#include "agent/trial_log.h"

namespace waypost {

// The workers of one attempt of one trial. The controller hears from them as from one: a request
// is passed on once every rank has made it, and the answer goes to all.
class TrialGroup final : public RankListener {
 public:
  TrialGroup(std::size_t trial, std::size_t ranks, PendingCheckpoints& pending_checkpoints,
             EventSink emit);

  // Once for each rank, in order.
  void add(std::shared_ptr<Rank> rank, TrialLog log);
  void reply(const command::Reply& reply);
  void kill();
  // Fails ranks that stand still. `excuse` restarts the counts.
  void tick(double now, const TimeLimits& limits, bool excuse);

  void on_event(std::size_t rank, Event event) override;
  void on_gather(std::size_t rank, std::string doing, Value value) override;
  void on_notice(std::size_t rank, const Value& message) override;
  void on_output(std::size_t rank, Stream stream, std::string_view bytes) override {
    ranks_[rank].log.write(stream, bytes);
  }

 private:
  struct Member {
    std::shared_ptr<Rank> session;
    TrialLog log;
    std::optional<Event> request;
    Value contribution;
    bool has_ended = false;
  };

  bool is_ending() const { return is_killed_ || !error_.is_null(); }
  std::string describe(const Event& request) const;
  bool completes_barrier(std::size_t rank, std::string doing);
  void pass_on_requests();
  void on_ended(std::size_t rank, event::WorkerEnded ended);
  void note_failure(std::size_t rank, Value error);
  void fail(Value error);
  void kill_ranks();
  void drop_requests();

  PendingCheckpoints& pending_checkpoints_;
  EventSink emit_;
  std::vector<Member> ranks_;
  RankMonitor watch_;
  std::size_t reports_ = 0;
  bool has_met_ = false;
  bool is_killed_ = false;
  bool has_killed_ranks_ = false;
  event::WorkerEnded ending_;
  Value error_;
  // While the only error is one of having lost another rank, whose own error may yet come.
  std::optional<double> echo_until_;
};

}  // namespace waypost
