#pragma once

#include "experiment/experiment_directory.h"
#include "store/store.h"

namespace waypost {

// Brings the disk in line with a replayed journal: sweeps staging and finishes deletions. Returns
// the checkpoints that were renamed into place but not yet journaled.
std::vector<fact::Committed> recover_store(const ExperimentDirectory& directory, Store& store,
                                           const ExperimentState& state,
                                           const std::set<std::string>& in_bucket = {});

}  // namespace waypost
