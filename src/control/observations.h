#pragma once

#include "schedule/stop_rule.h"
#include "search/sampler.h"
#include "state/experiment_state.h"

namespace waypost {

// What a sampler is to know of a trial: empty while it runs. It follows from decisions alone, not
// from which writes have finished.
std::optional<Outcome> outcome_of(const Trial& trial, const Settings& settings,
                                  const StopRule& stop_rule);

}  // namespace waypost
