#pragma once

#include "control/trial_saves.h"
#include "schedule/stop_rule.h"

namespace waypost {

struct Now {
  double wall = 0;
  double steady = 0;
};

// Records a failure, which is retried if `retryable` and the trial has failures to spare.
void fail_trial(Ledger& ledger, const Trial& trial, Value error, bool retryable);

// One attempt of one trial: from its start until its worker has ended and its writes are done.
class TrialRun {
 public:
  // Records the start and orders it.
  TrialRun(Ledger& ledger, RetentionKeeper& retention, const StopRule& stop_rule,
           const Trial& trial, Grant grant, Now now);

  void handle(event::Reported reported, Now now);
  void handle(const event::SavePoint& point, Now now);
  void handle(event::Snapshotted snapshotted, Now now);
  void handle(event::WorkerEnded ended, Now now);
  void handle(const event::RestoreFailed& failed, Now now);
  void handle(const event::Written& written, Now now);
  void handle(const event::WriteFailed& failed, Now now);

  const Grant& grant() const { return grant_; }
  bool has_worker() const { return has_worker_; }
  bool is_over() const { return !has_worker_ && saves_.idle(); }

 private:
  Decision standing_decision(std::size_t iteration) const;
  Decision judge(const TrialResult& result) const;
  std::optional<Error> misuse(const TrialResult& result) const;
  void note_tracking();
  void reply(bool save, std::optional<Error> error = std::nullopt);
  void release_reply();

  Ledger& ledger_;
  RetentionKeeper& retention_;
  const StopRule& stop_rule_;
  const Trial& trial_;
  Grant grant_;
  std::optional<std::size_t> resumed_from_;
  TrialSaves saves_;
  bool has_worker_ = true;
  std::optional<Error> misuse_;  // A retry would only repeat it.
  std::optional<Error> save_error_;
  std::optional<command::Reply> held_reply_;
};

}  // namespace waypost
