#include "search/budget_plan.h"

#include <algorithm>

namespace waypost {

BudgetPlan::BudgetPlan(const Budget& budget, const std::vector<LearningCurve>& curves,
                       const TrainingLengths& lengths, const LearningCurve* leader)
    : budget_(budget), lengths_(lengths), leader_(leader) {
  double time = 0;
  double results = 0;
  double seconds = 0;
  for (const LearningCurve& curve : curves) {
    time += curve.time;
    results += static_cast<double>(curve.results);
    seconds += curve.seconds;
    if (!curve.is_running()) continue;
    committed_ += &curve == leader ? lengths.left_after(curve.time) : to_next_rung(curve);
  }
  // Until a trial has reported, nothing says how many results or seconds a training takes.
  results_per_time_ = time > 0 ? results / time : 0;
  seconds_per_time_ = time > 0 ? seconds / time : 0;
  results_per_trial_ = time > 0 ? results / static_cast<double>(curves.size()) : 0;
}

bool BudgetPlan::is_short_of_trials() const {
  constexpr double kFewTrials = 32;
  return budget_.trials < kFewTrials && budget_.trials * results_per_trial_ < budget_.results;
}

double BudgetPlan::to_next_rung(const LearningCurve& curve) const {
  const auto next = std::ranges::upper_bound(lengths_.rungs(), curve.time);
  const double left = lengths_.left_after(curve.time);
  return next == lengths_.rungs().end() ? left : std::min(std::ceil(*next - curve.time), left);
}

bool BudgetPlan::can_finish_new_trial() const {
  const double whole = lengths_.left_after(0);
  // One result is the least that a trial can have, so there is nothing to leave unfinished.
  const double seconds = whole * results_per_time_ > 1 ? whole * seconds_per_time_ : 0;
  return (committed_ + whole) * results_per_time_ <= budget_.results && seconds <= budget_.seconds;
}

// A trial that time will cut off goes on: it has its slot to itself, and can be resumed.
bool BudgetPlan::can_finish(const LearningCurve& running) const {
  if (&running == leader_) return true;
  const double both = lengths_.left_after(running.time) + lengths_.left_after(leader_->time);
  return std::max(committed_, both) * results_per_time_ <= budget_.results;
}

}  // namespace waypost
