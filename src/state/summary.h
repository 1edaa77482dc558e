#pragma once

#include <string>
#include <vector>

#include "state/experiment_state.h"

// Describes trials as plain values, for displays and for the Python API.
namespace waypost {

// Returns the trial's current config or, once it has ended, the config of its last result.
const Value& last_config(const Trial& trial);

// Returns the result that a display shows for the trial, or null if there is none. For a running
// trial, that is the result of its current iteration, even if an earlier attempt got further.
const TrialResult* last_result(const Trial& trial);

// Lists the generations that trained the trial's state, oldest first. Each is {"trial_id",
// "iteration", "config"}, with the iteration after which the generation began.
Value summarize_lineage(const ExperimentState& state, const Trial& trial);

// Returns a map from each of the paths that the config has to its value.
Value summarize_parameters(const Value& config, const std::vector<std::string>& varying_paths);

// Returns what the result has, with the latest value of any constraint's metric that it lacks.
Value shown_metrics(const ExperimentState& state, const Trial& trial, const TrialResult& result);

// Returns {"index", "id", "name", "directory", "status", "iteration", "seconds", "metrics",
// "parameters", "workers", "rescale_count", "held", "stop_reason", "stop_detail", "stopped_early",
// "broken_constraints", "failures", "error"}. The metrics are those of last_result, and the
// parameters are the config's values at `varying_paths`.
Value summarize_trial(const ExperimentState& state, const Trial& trial,
                      const std::vector<std::string>& varying_paths);

// Returns {"name", "metrics", "breaks_constraint"}. The metrics include every key that Waypost
// fills in.
Value summarize_checkpoint(const ExperimentState& state, const Trial& trial,
                           const TrialCheckpoint& checkpoint);

}  // namespace waypost
