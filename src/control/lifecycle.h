#pragma once

#include "control/trial_runs.h"

namespace waypost {

// A search only ever moves to a later phase, and starts trials only in the first.
enum class SearchPhase : std::uint8_t {
  kRunning,
  kEnding,    // No trial starts any more. If a policy ended the search, its trials stop for good.
  kDraining,  // Trials save and leave, to be resumed later.
  kHalted,    // The workers have been killed, and only writes go on.
};

// Keeps the search's phase and its deadlines: the budgets, the time that a drain may take, and
// the time that a stopped trial may take to exit. The controller owns it, and the ledger and the
// runs must outlive it. It is not thread-safe.
class Lifecycle {
 public:
  Lifecycle(Ledger& ledger, TrialRuns& runs, Now now)
      : ledger_(ledger), runs_(runs), opened_at_(now.steady) {}

  bool is_running() const { return phase_ == SearchPhase::kRunning; }

  void end() { phase_ = std::max(phase_, SearchPhase::kEnding); }
  void drain(Now now);
  void halt();
  // Halts if the trial has failed in a way that ends the search.
  void halt_if_fatal(const Trial& trial);

  // Has a running trial that was stopped killed, if it does not exit in time.
  void set_stop_deadline(const Trial& trial, Now now);
  void cancel_stop_deadline(const Trial& trial) { stopping_since_.erase(trial.index); }
  void on_worker_ended(const Trial& trial);

  // Acts on the deadlines that have passed.
  void tick(Now now);
  // Drains if a budget is spent.
  void enforce_budgets(Now now);
  // Returns the results and the seconds that are left, the latter as of the last enforcement.
  Budget budget_left() const;

 private:
  void end_if_nothing_reports();
  void enforce_stop_deadlines(Now now);
  void enforce_drain_deadline(Now now);

  Ledger& ledger_;
  TrialRuns& runs_;
  SearchPhase phase_ = SearchPhase::kRunning;

  // All times are from the steady clock.
  double opened_at_;
  double elapsed_ = 0;
  double draining_since_ = 0;
  std::map<std::size_t, double> stopping_since_;  // By trial.
};

}  // namespace waypost
