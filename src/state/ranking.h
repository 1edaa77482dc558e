#pragma once

#include "retention/retention.h"
#include "state/experiment_state.h"

// Which trial and which checkpoints are best.
namespace waypost {

// `scope` is "last", "all" (the best ever), "avg", "last-5-avg" or "last-10-avg". The first trial
// wins a tie and NaN never wins. Empty if no trial has a usable value.
std::optional<std::size_t> best_trial(const ExperimentState& state, const Objective& objective,
                                      std::string_view scope, bool skip_infinite);

// How one trial's checkpoints are ranked and how many stay. Without an objective, newer is better.
struct RetentionRule {
  std::optional<Objective> objective;
  std::optional<std::size_t> num_to_keep;

  static RetentionRule of(const Settings& settings, const Trial& trial);
  Score score(const Trial& trial, const TrialCheckpoint& checkpoint) const;
  // One for each of the trial's first `count` checkpoints.
  std::vector<RetentionEntry> entries(const Trial& trial, std::size_t count) const;
};

std::size_t committed_count(const Trial& trial);

// The committed checkpoints that rank among the best or are pinned, worst first.
std::vector<const TrialCheckpoint*> best_checkpoints(const Settings& settings, const Trial& trial);

}  // namespace waypost
