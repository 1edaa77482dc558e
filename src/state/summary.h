#pragma once

#include "state/experiment_state.h"

// A trial as plain values, for display and for the Python API.
namespace waypost {

// For a trial that has ended, the config that its last result came from.
const Value& last_config(const Trial& trial);

// Who trained its state, from the start: a {"trial_id", "iteration", "config"} for each stretch,
// with the iteration after which it began.
Value summarize_lineage(const ExperimentState& state, const Trial& trial);

// The config's values at those paths, by path.
Value summarize_parameters(const Value& config, const std::vector<std::string>& varying_paths);

// {"index", "id", "name", "directory", "status", "iteration", "seconds", "metrics", "parameters",
// "failures", "error"}, where the metrics are the last reported and the parameters are the config's
// `varying_paths`.
Value summarize_trial(const Trial& trial, const std::vector<std::string>& varying_paths);

// {"name", "metrics"}, with every key that Waypost fills in.
Value summarize_checkpoint(const ExperimentState& state, const Trial& trial,
                           const TrialCheckpoint& checkpoint);

}  // namespace waypost
