#include "retention/verdict.h"

#include "base/text.h"

namespace waypost {

std::string reason_for(Verdict verdict, std::string_view owner) {
  switch (verdict) {
    case Verdict::kPinned:
      return "it is pinned";
    case Verdict::kInUse:
      return "a running trial, a clone or the scheduler needs it";
    case Verdict::kResumePoint:
      return text("it is the {}'s resume point", owner);
    case Verdict::kOnFront:
      return "its trial is on the Pareto front, or is the best feasible one";
    case Verdict::kNewest:
      return text("it is the {}'s newest", owner);
    case Verdict::kUnlimited:
      return "no count is set";
    case Verdict::kAmongBest:
      return text("it is among the {}'s best", owner);
    case Verdict::kAmongLast:
      return text("it is among the {}'s newest", owner);
    case Verdict::kMilestone:
      return "its step is a multiple of keep_every";
    case Verdict::kFirstInPeriod:
      return "it is the first in its period of keep_every_s";
    case Verdict::kFallback:
      return "the trial's resume point has not been verified yet";
    case Verdict::kAmongOverallBest:
      return "it is among the experiment's best";
    case Verdict::kNotKept:
      return "no count keeps it";
    case Verdict::kOverBudget:
      return "max_bytes is exceeded";
  }
  return {};
}

}  // namespace waypost
