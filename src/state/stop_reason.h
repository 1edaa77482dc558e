#pragma once

#include "state/trial.h"

namespace waypost {

enum class StopCause : std::uint8_t {
  kStopSetting,
  kExtension,
  kMaxT,
  kDiverged,
  kScheduler,
  kUnpromising,
  kBudget,
  kPolicy,  // A stopper, scheduler or callback that runs in Python.
  kUser,
  kRepair,
};

// Returns the journal's form of why a trial was stopped. `chance` is the sampler's estimate that
// the trial would have become the best.
Value stop_reason(StopCause cause, std::optional<double> chance = {});

// Returns why the trial was stopped as a phrase, or null if it was not or no reason is recorded.
Value describe_stop(const Trial& trial);

}  // namespace waypost
