#pragma once

#include "control/rescales.h"
#include "control/result_evaluator.h"
#include "control/trial_saves.h"

namespace waypost {

// What all the runs of a controller share. TrialRuns owns it.
struct RunContext {
  Ledger& ledger;
  RetentionEnforcer& retention;
  ResultEvaluator& evaluator;
  Rescales& rescales;
  const ResourcePool& pool;
  std::map<std::size_t, SaveCosts> save_costs;  // By trial, until the trial ends.
  bool draining = false;                        // Every trial is to save and leave.
  std::string fatal_error;                      // Why the search cannot go on, once it cannot.
};

enum class Retry : std::uint8_t {
  kIfAllowed,  // The trial runs again, unless it has used up max_failures.
  kAlways,     // The failure does not count, since the next attempt is spared its cause.
  kNever,      // Another attempt would fail in the same way.
};

// Records a trial's failure, and orders its error.txt.
void fail_trial(Ledger& ledger, const Trial& trial, Value error, Retry retry);

// Returns the fact of the trial's next result, without a decision. The metrics are an argument of
// their own, so that the caller may move or copy them.
fact::Reported report_fact(const Trial& trial, const event::Reported& reported, Value metrics,
                           Now now);

// A trial while it has a worker or an unfinished write. It answers the worker's events, and records
// how each attempt ends. The context and the trial must outlive it. It is not thread-safe.
class TrialRun {
 public:
  TrialRun(RunContext& context, const Trial& trial);

  // Records the start of an attempt, and orders its worker.
  void start(Grant grant, Now now);
  // Orders the worker's kill, at most once for each attempt.
  void kill();

  void handle(const event::Tracking& tracking, Now now);
  void handle(event::Reported reported, Now now);
  void handle(const event::SavePoint& point, Now now);
  void handle(event::Snapshotted snapshotted, Now now);
  void handle(const event::Profiled& /*profiled*/, Now /*now*/) {}
  void handle(const event::Warned& warned, Now now);
  void handle(const event::Placed& placed, Now now);
  void handle(event::WorkerEnded ended, Now now);
  void handle(const event::RestoreFailed& failed, Now now);
  void handle(const event::Written& written, Now now);
  void handle(const event::WriteFailed& failed, Now now);

  const Grant& grant() const { return attempt_.grant; }
  bool has_worker() const { return phase_ == Phase::kTraining || phase_ == Phase::kLeaving; }
  bool is_over() const { return !has_worker() && saves_.idle(); }
  // Returns whether the trial has shown that it saves, so that waiting for it keeps work that a
  // kill would lose.
  bool can_save() const { return trial_.tracked || attempt_.has_checkpoint; }
  // Returns whether the worker can still be asked to go on with other resources.
  bool can_rescale() const;
  // Returns whether the next attempt can begin from memory, before the last write has finished.
  bool can_start_again() const;

 private:
  enum class Phase : std::uint8_t {
    kTraining,
    kLeaving,    // The worker has been told to pause.
    kSuspended,  // The worker paused as it was told to.
    kExited,     // The worker finished, failed or was killed, or there has been none yet.
  };

  // What is known of the latest attempt.
  struct Attempt {
    Grant grant;
    bool has_checkpoint = false;  // It began from a checkpoint, or has reported one.
    bool signalled = false;       // Its process has been asked to end.
    bool kill_ordered = false;
    // The checkpoint that it began from, if that was still unwritten.
    std::optional<std::size_t> unwritten_source;
    bool lost_source = false;  // The write of that checkpoint failed.
  };

  struct SaveFailure {
    Error error;
    bool interrupted = false;  // The node that was writing was lost.
  };

  std::optional<Error> decide(fact::Reported& report, const TrialResult& result);
  void warn_of_missing_score(const TrialResult& result);
  void handle_mid_step(const event::SavePoint& point);
  bool should_save(const event::SavePoint& point, Now now) const;
  Decision current_decision() const { return recorded_decision(trial_, trial_.iteration); }
  bool should_pause() const;
  bool is_leaving() const { return phase_ == Phase::kLeaving; }
  void leave_if(bool condition) { phase_ = condition ? Phase::kLeaving : Phase::kTraining; }
  bool begin_rescale();
  void warn_if_unable_to_pause();
  void record_tracking();
  void reply(command::Reply reply = {});
  void release_reply();
  void finish();
  void fail(Value error);
  Retry retry_rule() const;
  Value save_error() const;

  RunContext& context_;
  Ledger& ledger_;
  const Trial& trial_;
  TrialSaves saves_;

  Phase phase_ = Phase::kExited;
  Attempt attempt_;
  std::optional<Error> misuse_;  // A mistake of the user's, which a retry would only repeat.
  std::optional<SaveFailure> save_failure_;
  std::optional<command::Reply> held_reply_;  // It is held back while the writes are backlogged.
};

}  // namespace waypost
