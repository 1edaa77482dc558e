#pragma once

#include "experiment/experiment_directory.h"
#include "store/store.h"

namespace waypost {

// Runs a StoreRecovery over every trial of a replayed journal. Returns the facts for the
// checkpoints that were renamed into place but not yet journaled. `in_bucket` holds the cache paths
// of the checkpoints that the bucket has.
std::vector<fact::Committed> recover_store(const ExperimentDirectory& directory, Store& store,
                                           const ExperimentState& state,
                                           const std::set<std::string>& in_bucket = {});

}  // namespace waypost
