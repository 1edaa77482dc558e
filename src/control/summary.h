#pragma once

#include "control/experiment_state.h"

// A trial as plain values, for display and for the Python API.
namespace waypost {

// {"index", "id", "name", "status", "iteration", "seconds", "metrics", "parameters", "error"},
// where the metrics are the last reported and the parameters are the config's `varying_paths`.
Value summarize_trial(const ExperimentState& state, const Trial& trial,
                      const std::vector<std::string>& varying_paths);

// {"name", "metrics"}, with every key that Waypost fills in.
Value summarize_checkpoint(const ExperimentState& state, const Trial& trial,
                           const TrialCheckpoint& checkpoint);

}  // namespace waypost
