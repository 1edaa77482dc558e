#include "search/trial_curves.h"

#include <algorithm>

namespace waypost {
namespace {

const LearningCurve::Step* step_at(double rung, const LearningCurve& curve) {
  const auto step = std::ranges::lower_bound(curve.steps, rung, {}, &LearningCurve::Step::rung);
  return step != curve.steps.end() ? &*step : nullptr;
}

}  // namespace

TrialCurves::TrialCurves(const Goal& goal, Scoring scoring, const Rungs& rungs)
    : objectives_(std::max<std::size_t>(goal.objectives.size(), 1)),
      scoring_(goal.is_plain() ? scoring : Scoring::kLast),
      rungs_(rungs),
      by_output_(std::max(goal.output_count(), objectives_)) {}

void TrialCurves::add(const Cube::Point& point) {
  for (std::vector<LearningCurve>& each : by_output_) each.push_back({.point = point});
}

void TrialCurves::observe(std::size_t trial, const Observation& observation) {
  if (trial >= size()) refuse("The sampler has no trial {}: only {} were added.", trial, size());
  for (std::size_t output = 0; output < outputs(); ++output) {
    by_output_[output][trial].read(observation, output, scoring_, rungs_);
  }
}

Standing TrialCurves::standing(std::size_t trial) const { return standing_at(HUGE_VAL, trial); }

// A constraint's metric may not have been reported yet, and is then not held against the trial.
Standing TrialCurves::standing_at(double rung, std::size_t trial) const {
  std::vector<double> values;
  values.reserve(outputs());
  for (const std::vector<LearningCurve>& each : by_output_) {
    const LearningCurve& curve = each[trial];
    const LearningCurve::Step* step = step_at(rung, curve);
    const bool is_awaited = values.size() >= objectives_ && std::isfinite(rung) &&
                            std::isnan(curve.score) && !curve.is_final() && !curve.has_diverged;
    values.push_back(step != nullptr ? step->score : is_awaited ? 0 : curve.score);
  }
  return Standing::of(values, objectives_);
}

std::vector<std::size_t> TrialCurves::front() const {
  std::vector<Standing> standings;
  standings.reserve(size());
  for (std::size_t trial = 0; trial < size(); ++trial) standings.push_back(standing(trial));
  return non_dominated(standings);
}

bool TrialCurves::is_best(std::size_t trial) const {
  const Standing own = standing(trial);
  for (std::size_t other = 0; other < size(); ++other) {
    if (other != trial && weakly_dominates(standing(other), own)) return false;
  }
  return own.has_scores();
}

double TrialCurves::top_share_at(double rung, std::size_t trial) const {
  const Standing own = standing_at(rung, trial);
  double reached = 0;
  double ahead = 0;
  bool is_beaten = false;
  for (std::size_t other = 0; other < size(); ++other) {
    if (step_at(rung, curves()[other]) == nullptr) continue;
    const Standing theirs = standing_at(rung, other);
    ++reached;
    if (weakly_dominates(theirs, own)) ++ahead;
    is_beaten = is_beaten || dominates(theirs, own);
  }
  // With more objectives, fewer trials are ahead on them all.
  return is_beaten ? std::pow(ahead / reached, 1 / static_cast<double>(objectives_)) : 0;
}

}  // namespace waypost
