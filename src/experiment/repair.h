#pragma once

#include "experiment/experiment_directory.h"

namespace waypost {

// Rebuilds an experiment's identity and journal from what is left of them, from the checkpoints and
// from the result files. The damaged files stay, and no checkpoint is deleted. `default_settings`
// stand in if no file has the search's own. Returns what was done and what is lost, in sentences,
// or none if nothing was wrong.
std::vector<std::string> repair_experiment(const ExperimentDirectory& directory, Clock& clock,
                                           const ClaimOptions& claim, Value default_settings);

}  // namespace waypost
