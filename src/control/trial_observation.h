#pragma once

#include "search/sampler.h"
#include "state/experiment_state.h"

namespace waypost {

// Returns what a sampler is to know of a trial. It follows from decisions alone, never from which
// writes have finished. The observation refers to the arguments, so use it before they change.
Observation observe_trial(const Trial& trial, const Settings& settings,
                          const SchedulerTraits& scheduler);

}  // namespace waypost
