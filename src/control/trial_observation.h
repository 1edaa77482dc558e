#pragma once

#include "state/result_view.h"

namespace waypost {

// Returns how far the trial had trained at that result.
double fidelity_of(const ResultView& result, const Settings& settings,
                   const SchedulerTraits& scheduler);

// Returns what a sampler is to know of a trial. It follows from decisions alone, never from which
// writes have finished. `latest` is a result that is not recorded yet. The observation refers to
// the arguments, so use it before they change.
Observation observe_trial(const Trial& trial, const Settings& settings,
                          const SchedulerTraits& scheduler, const TrialResult* latest = nullptr);

}  // namespace waypost
