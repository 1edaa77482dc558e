#pragma once

#include "bindings.h"
#include "experiment/experiment_directory.h"

namespace waypost::python {

// Returns null unless the path is in the cache of a bucket.
std::shared_ptr<Bucket> bucket_behind(nb::handle path);
ExperimentDirectory experiment_at(nb::handle path);
// Logs the progress of long uploads. Call it with the GIL, a few times a second during a wait.
void log_awaited_uploads();

}  // namespace waypost::python
