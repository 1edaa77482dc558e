#pragma once

#include "control/hooks.h"
#include "control/rescales.h"
#include "control/trial_saves.h"
#include "state/result_view.h"

namespace waypost {

// What all the runs of a controller share.
struct RunContext {
  Ledger& ledger;
  RetentionEnforcer& retention;
  const SearchHooks& hooks;
  std::function<SchedulerContext()> scheduler_context;
  Rescales& rescales;
  const Resources& capacity;
  std::function<void(const Trial&, const Value& amounts)> resize;
  std::map<std::size_t, SaveCosts> save_costs;  // By trial, until it ends.
  bool draining = false;                        // Each trial is to save and leave.
  std::string fatal;                            // Why the search cannot go on, once it cannot.
};

// Records a failure, which is retried if `retryable` and the trial has failures to spare.
void fail_trial(Ledger& ledger, const Trial& trial, Value error, bool retryable);

// A trial while it has a worker or writes.
class TrialRun {
 public:
  TrialRun(RunContext& context, const Trial& trial);

  // Records the start of an attempt and orders it.
  void start(Grant grant, Now now);
  // A trial that left cleanly need not wait for its last write, as long as that is in memory.
  bool can_start_again() const;
  // Whether leaving at its next save point would keep work that a kill would lose.
  bool is_worth_waiting_for() const { return trial_.tracked || has_saved_; }
  // Whether it can still be asked to go on at another size.
  bool can_move() const;
  // Orders the kill, once.
  void kill();

  void handle(const event::Tracking& tracking, Now now);
  void handle(event::Reported reported, Now now);
  void handle(const event::SavePoint& point, Now now);
  void handle(event::Snapshotted snapshotted, Now now);
  void handle(const event::Profiled& /*profiled*/, Now /*now*/) {}
  void handle(const event::Placed& placed, Now now);
  void handle(event::WorkerEnded ended, Now now);
  void handle(const event::RestoreFailed& failed, Now now);
  void handle(const event::Written& written, Now now);
  void handle(const event::WriteFailed& failed, Now now);

  const Grant& grant() const { return grant_; }
  bool has_worker() const { return has_worker_; }
  bool is_over() const { return !has_worker_ && saves_.idle(); }

 private:
  Decision standing_decision(std::size_t iteration) const;
  Decision judge(const TrialResult& result, Value& advice);
  Decision ask_scheduler(const ResultView& view);
  std::optional<Error> ask_for_resources(const TrialResult& result);
  std::optional<Error> misuse(const TrialResult& result) const;
  bool is_to_pause() const;
  bool leaves_to_move();
  void handle_mid_step(const event::SavePoint& point);
  void explain_why_it_cannot_pause();
  void note_tracking();
  void reply(bool save, std::optional<Error> error = std::nullopt);
  void release_reply();
  void finish();
  Value save_failure() const;

  RunContext& context_;
  Ledger& ledger_;
  const Trial& trial_;
  TrialSaves saves_;

  // Of the latest attempt.
  Grant grant_;
  bool has_worker_ = false;
  bool has_saved_ = false;
  bool signalled_ = false;
  bool leaving_ = false;  // It has been told to pause.
  bool left_cleanly_ = false;
  bool killed_ = false;
  std::optional<Error> misuse_;  // A retry would only repeat it.
  std::optional<Error> save_error_;
  bool save_was_interrupted_ = false;
  std::optional<command::Reply> held_reply_;
};

}  // namespace waypost
