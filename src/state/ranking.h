#pragma once

#include "retention/series_rules.h"
#include "state/experiment_state.h"

// These functions rank an experiment's trials and checkpoints.
namespace waypost {

// Returns the index of the best trial, or nothing if no trial has a usable value. `scope` is
// "last", "all" (the best ever), "avg", "last-5-avg" or "last-10-avg". The first trial wins a tie,
// and NaN never wins. Nor does a trial or a result that breaks a constraint.
std::optional<std::size_t> best_trial(const ExperimentState& state, const Objective& objective,
                                      std::string_view scope, bool skip_infinite);

// Returns how the trial stands by its latest value of each of the goal's metrics. A constraint
// whose metric it has not reported counts as broken.
Standing standing_of(const Trial& trial, const Goal& goal);
bool meets_constraints(const Trial& trial, const Goal& goal);
// Returns the trials that meet the constraints and that no such trial dominates, the best by the
// first objective first. Trials that have failed are left out.
std::vector<std::size_t> pareto_front(const ExperimentState& state, const Goal& goal);
// Returns the trial that misses the constraints by the least, or nothing if none has reported all
// their metrics.
std::optional<std::size_t> nearest_to_feasible(const ExperimentState& state);
// Returns a phrase for each constraint that the trial breaks, or whose metric it has not reported.
std::vector<std::string> broken_constraints(const Trial& trial, const Goal& goal);
// Returns whether the result is known to break a constraint, in constant time. For a metric that
// the result lacks, the trial's last result stands in.
bool breaks_constraint(const Trial& trial, const TrialResult& result, const Goal& goal);

// Returns the objective by which the checkpoints of different trials are compared.
const std::optional<Objective>& overall_objective(const Settings& settings);
// Returns the objective that ranks the trial's own checkpoints. Without one, newer is better.
const std::optional<Objective>& trial_objective(const Settings& settings, const Trial& trial);
// Returns the retention rules for the trial's own checkpoints, with a search's defaults applied.
SeriesRules trial_rules(const Settings& settings, const Trial& trial);

// A checkpoint that breaks a constraint has no score.
Score checkpoint_score(const Settings& settings, const Trial& trial,
                       const TrialCheckpoint& checkpoint,
                       const std::optional<Objective>& objective);
// Returns the time of the result that the checkpoint was saved at.
std::optional<double> checkpoint_time(const Trial& trial, const TrialCheckpoint& checkpoint);
// Describes the trial's first `count` checkpoints to retention. None is marked as in use.
std::vector<RetentionEntry> retention_entries(const Settings& settings, const Trial& trial,
                                              std::size_t count);

// Returns how many of the trial's checkpoints are committed. They come first in its list.
std::size_t committed_count(const Trial& trial);

// Returns the committed checkpoints that rank among the best or are pinned, worst first.
std::vector<const TrialCheckpoint*> best_checkpoints(const Settings& settings, const Trial& trial);

}  // namespace waypost
