#pragma once

#include "retention/series_rules.h"
#include "state/experiment_state.h"

// These functions rank an experiment's trials and checkpoints.
namespace waypost {

// Returns the index of the best trial, or nothing if no trial has a usable value. `scope` is
// "last", "all" (the best ever), "avg", "last-5-avg" or "last-10-avg". The first trial wins a tie,
// and NaN never wins.
std::optional<std::size_t> best_trial(const ExperimentState& state, const Objective& objective,
                                      std::string_view scope, bool skip_infinite);

// Returns the objective by which the checkpoints of different trials are compared.
const std::optional<Objective>& overall_objective(const Settings& settings);
// Returns the objective that ranks the trial's own checkpoints. Without one, newer is better.
const std::optional<Objective>& trial_objective(const Settings& settings, const Trial& trial);
// Returns the retention rules for the trial's own checkpoints, with a search's defaults applied.
SeriesRules trial_rules(const Settings& settings, const Trial& trial);

Score checkpoint_score(const Trial& trial, const TrialCheckpoint& checkpoint,
                       const std::optional<Objective>& objective);
// Describes the trial's first `count` checkpoints to retention. None is marked as in use.
std::vector<RetentionEntry> retention_entries(const Settings& settings, const Trial& trial,
                                              std::size_t count);

// Returns how many of the trial's checkpoints are committed. They come first in its list.
std::size_t committed_count(const Trial& trial);

// Returns the committed checkpoints that rank among the best or are pinned, worst first.
std::vector<const TrialCheckpoint*> best_checkpoints(const Settings& settings, const Trial& trial);

}  // namespace waypost
