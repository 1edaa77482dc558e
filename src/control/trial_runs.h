#pragma once

#include <map>

#include "control/trial_run.h"

namespace waypost {

// The trials that have a worker or an unfinished write, by index. The controller owns it, and
// everything that it refers to must outlive it. It is not thread-safe.
class TrialRuns {
 public:
  TrialRuns(Ledger& ledger, RetentionEnforcer& retention, ResultEvaluator& evaluator,
            Rescales& rescales, const ResourcePool& pool)
      : context_{ledger, retention, evaluator, rescales, pool} {}
  TrialRuns(const TrialRuns&) = delete;
  TrialRuns& operator=(const TrialRuns&) = delete;

  void start(const Trial& trial, Grant grant, Now now) {
    runs_.try_emplace(trial.index, context_, trial).first->second.start(std::move(grant), now);
  }
  void erase_if_over(const Trial& trial) {
    if (!runs_.at(trial.index).is_over()) return;
    runs_.erase(trial.index);
    if (trial.ended()) context_.save_costs.erase(trial.index);
  }
  // Has every trial save and leave when it next can.
  void drain() { context_.draining = true; }
  // Returns why a run has found that the search cannot go on, or an empty string.
  const std::string& fatal_error() const { return context_.fatal_error; }

  TrialRun& at(std::size_t trial) { return runs_.at(trial); }
  // Returns null if the trial has no run.
  const TrialRun* find(std::size_t trial) const {
    const auto found = runs_.find(trial);
    return found != runs_.end() ? &found->second : nullptr;
  }
  bool contains(std::size_t trial) const { return runs_.contains(trial); }
  bool empty() const { return runs_.empty(); }
  auto begin() { return runs_.begin(); }
  auto end() { return runs_.end(); }
  auto begin() const { return runs_.begin(); }
  auto end() const { return runs_.end(); }

 private:
  RunContext context_;
  std::map<std::size_t, TrialRun> runs_;
};

}  // namespace waypost
