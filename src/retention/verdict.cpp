#include "retention/verdict.h"

namespace waypost {

std::string_view reason_for(Verdict verdict) {
  switch (verdict) {
    case Verdict::kPinned:
      return "it is pinned";
    case Verdict::kInUse:
      return "a running trial, a clone or the scheduler needs it";
    case Verdict::kResumePoint:
      return "it is the trial's resume point";
    case Verdict::kOnFront:
      return "its trial is on the Pareto front, or is the best feasible one";
    case Verdict::kNewest:
      return "it is the trial's newest";
    case Verdict::kUnlimited:
      return "no count is set";
    case Verdict::kAmongBest:
      return "it is among the trial's best";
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
