#pragma once

#include "state/experiment_state.h"

namespace waypost {

enum class StopCause : std::uint8_t {
  kStopSetting,
  kExtension,
  kMaxT,
  kDiverged,
  kScheduler,
  kUnpromising,
  kBudget,
  kPolicy,       // A stopper, scheduler or callback that runs in Python.
  kSearchEnded,  // Such code ended the whole search.
  kUser,
  kRepair,
};

// Returns the journal's form of why a trial was stopped. `chance` is the sampler's estimate that
// the trial would have become the best.
Value stop_reason(StopCause cause, std::optional<double> chance = {});

// Returns why the trial was stopped as a phrase, or null if it was not or no reason is recorded.
Value describe_stop(const Trial& trial);

// Returns how the trial ended in one word, as Result.stop_reason has it, or null if it has not.
Value ending_of(const ExperimentState& state, const Trial& trial);
// Returns whether the trial was ended before it had trained as far as the search meant trials to.
bool was_stopped_early(const ExperimentState& state, const Trial& trial);

}  // namespace waypost
