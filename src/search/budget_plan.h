#pragma once

#include "search/learning_curves.h"

namespace waypost {

// Works out what the rest of a budget pays for, once the leading trial is sure of its whole
// training. What it is built from must outlive it and stay unchanged.
class BudgetPlan {
 public:
  // `leader` is the most promising of the running trials, or null if none runs.
  BudgetPlan(const Budget& budget, const std::vector<LearningCurve>& curves,
             const TrainingLengths& lengths, const LearningCurve* leader);

  bool can_finish_new_trial() const;
  // Returns whether the last few trials will be drawn before the other limits are reached.
  bool is_short_of_trials() const;
  bool can_finish(const LearningCurve& running) const;

 private:
  double to_next_rung(const LearningCurve& curve) const;

  Budget budget_;
  const TrainingLengths& lengths_;
  const LearningCurve* leader_;
  double results_per_time_ = 1;
  double seconds_per_time_ = 0;
  double results_per_trial_ = 0;
  // The time that the leader needs to end, and the other running trials to reach their next rungs.
  double committed_ = 0;
};

}  // namespace waypost
