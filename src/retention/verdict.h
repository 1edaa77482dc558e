#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace waypost {

// Whether a checkpoint stays, and why. If several reasons apply, the first one listed is given.
enum class Verdict : std::uint8_t {
  // No setting deletes these.
  kPinned,
  kInUse,        // A running trial, a clone or the scheduler needs it.
  kResumePoint,  // It is the newest of a series that may go on.

  // Only the byte budget deletes these.
  kOnFront,        // It is the newest of a trial on the Pareto front. The budget takes these last.
  kNewest,         // It is the newest of a finished series.
  kUnlimited,      // Its series has no count.
  kAmongBest,      // It is among the best `num_to_keep` of its series.
  kAmongLast,      // It is among the newest `keep_last`.
  kMilestone,      // Its step is a multiple of `keep_every`.
  kFirstInPeriod,  // It is the oldest of its period of `keep_every_s`.
  kFallback,       // It stands by until the resume point has proved sound.
  kAmongOverallBest,  // It is among the best of all series.

  // These are deleted.
  kNotKept,
  kOverBudget,
};

// Returns the reason as a clause for the user, such as "it is pinned".
// `owner` is what the series is called.
std::string reason_for(Verdict verdict, std::string_view owner = "trial");

}  // namespace waypost
