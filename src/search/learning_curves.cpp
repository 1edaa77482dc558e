#include "search/learning_curves.h"

#include <algorithm>

#include "numeric/statistics.h"

namespace waypost {
namespace {

constexpr std::size_t kMaxLengths = 64;
// Trials are judged between these shares of the longest training. Stopping one sooner saves too
// little to make up for the mistakes, and for starting another.
constexpr double kEarliestRung = 0.03;
constexpr double kLatestRung = 0.8;

}  // namespace

void LearningCurve::read(const Observation& observation, std::size_t output, Scoring scoring,
                         const Rungs& rungs) {
  if (observation.status != status || observation.results < results) {
    *this = {.point = std::move(point), .status = observation.status};
  }
  for (; results < observation.results; ++results) {
    const Measurement result = observation.result(results);
    if (const std::optional<double> value = result.values.at(output)) {
      has_diverged = !std::isfinite(*value);
      const double finite = has_diverged ? NAN : *value;
      score = scoring == Scoring::kBest ? std::fmax(score, finite) : finite;
      const double rung = rungs.reached(result.fidelity);
      if (!has_diverged && rung > (steps.empty() ? 0 : steps.back().rung))
        steps.push_back({rung, score});
    }
    if (std::isfinite(result.fidelity)) time = std::max(time, result.fidelity);
    seconds = result.seconds;
    if (result.cost > 0 && std::isfinite(*result.cost)) {
      cost_rises = cost_rises && *result.cost > last_cost;
      last_cost = *result.cost;
      summed_cost += last_cost;
    }
  }
  if (status == Observation::Status::kFailed) {
    score = NAN;
    steps.clear();
  }
}

bool LearningCurve::is_final() const {
  return !is_running() && (status != Observation::Status::kCutShort || has_diverged);
}

std::vector<double> LearningCurve::scores_at(const std::vector<double>& rungs) const {
  std::vector<double> scores;
  for (const double rung : rungs) {
    const auto step = std::ranges::lower_bound(steps, rung, {}, &Step::rung);
    if (step == steps.end()) break;
    scores.push_back(step->score);
  }
  if (is_final()) scores.resize(rungs.size() + 1, score);
  return scores;
}

TrainingLengths::TrainingLengths(const std::vector<LearningCurve>& curves,
                                 std::optional<double> max_t) {
  double first_rung = HUGE_VAL;
  double furthest = 0;
  for (const LearningCurve& curve : curves) {
    if (!curve.steps.empty()) first_rung = std::min(first_rung, curve.steps.front().rung);
    furthest = std::max(furthest, curve.time);
    if (curve.is_completed() && curve.time > 0) completed_.push_back(curve.time);
  }
  longest_ = completed_.empty() ? max_t.value_or(0) : std::min(furthest, max_t.value_or(furthest));
  if (completed_.size() > kMaxLengths) {
    completed_.erase(completed_.begin(), completed_.end() - kMaxLengths);
  }
  double rung = Rungs(max_t).reached(kLatestRung * longest_);
  while (rung >= std::max(first_rung, kEarliestRung * longest_) && rung > 0) {
    rungs_.insert(rungs_.begin(), rung);
    rung /= 2;
  }
}

double TrainingLengths::left_after(double time) const {
  double sum = 0;
  double count = 0;
  for (const double length : completed_) {
    if (length <= time) continue;
    sum += length;
    ++count;
  }
  return std::max((count > 0 ? sum / count : longest_) - time, 0.0);
}

bool has_stalled(const std::vector<LearningCurve>& curves, const TrainingLengths& lengths) {
  constexpr double kLeastTrainings = 12;
  constexpr std::size_t kLeastTrials = 60;
  constexpr double kLeastGain = 0.005;  // As a share of the gap between the median and the best.
  double total = 0;
  for (const LearningCurve& curve : curves) total += curve.time;
  if (curves.size() < kLeastTrials || total < kLeastTrainings * lengths.left_after(0)) return false;
  double spent = 0;
  double early_best = -HUGE_VAL;
  std::vector<double> scores;
  for (const LearningCurve& curve : curves) {
    spent += curve.time;
    if (std::isnan(curve.score)) continue;
    scores.push_back(curve.score);
    if (spent <= total / 2) early_best = std::max(early_best, curve.score);
  }
  if (!lengths.is_known() || scores.empty()) return false;
  const double best = std::ranges::max(scores);
  return best - early_best < kLeastGain * (best - median_of(scores));
}

}  // namespace waypost
