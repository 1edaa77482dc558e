#pragma once

#include "state/experiment_state.h"

namespace waypost {

// Returns {"importances", "advice"}. The first has Importances::describe for each objective, with
// its "metric" and "mode". Each piece of advice is {"kind", "parameter", "message"}, the most
// useful first. The state must have every result.
Value explain(const ExperimentState& state, const std::vector<Objective>& objectives);

}  // namespace waypost
