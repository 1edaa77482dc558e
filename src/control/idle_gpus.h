#pragma once

#include "base/warning.h"
#include "control/resource_pool.h"
#include "state/settings.h"

namespace waypost {

// Returns a warning if a batch system has granted GPUs that the search can never use. `trials_left`
// counts the trials that had not ended when this run began, those still to be created included.
std::optional<Warning> idle_gpu_warning(const Settings& settings, const ResourcePool& pool,
                                        std::size_t trials_left);

}  // namespace waypost
