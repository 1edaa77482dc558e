#include "search/trade_off.h"

#include "numeric/statistics.h"

namespace waypost {
namespace {

// This file's constants were chosen on the benchmark's tuning tasks.

// An objective's unit is the front's extent, or at least this share of the gap to the median trial.
constexpr double kLeastExtent = 0.5;
constexpr double kTargetBeyondBest = 0.05;  // In extents.
constexpr double kWeightPower = 0.8;        // Below 1, it favours the middle of the front.
constexpr double kShareOfSum = 0.2;

}  // namespace

TradeOff::TradeOff(std::span<const Standing> standings, Random& random) {
  const std::vector<std::size_t> front = non_dominated(standings);
  if (front.empty()) return;
  for (std::size_t i = 0; i < standings[front.front()].scores.size(); ++i) {
    std::vector<double> scores;
    for (const Standing& each : standings) {
      if (each.has_scores()) scores.push_back(each.scores[i]);
    }
    const auto score_of = [&](std::size_t trial) { return standings[trial].scores[i]; };
    const auto [worst, best] = std::ranges::minmax(front, {}, score_of);
    const double to_median = std::abs(score_of(best) - median_of(std::move(scores)));
    const double extent =
        std::max({score_of(best) - score_of(worst), kLeastExtent * to_median, 1e-100});
    targets_.push_back(score_of(best) + kTargetBeyondBest * extent);
    units_.push_back(extent * std::pow(1e-6 - std::log(1 - random.unit()), kWeightPower));
  }
}

double TradeOff::score(const Standing& standing) const {
  double least = HUGE_VAL;
  double sum = 0;
  for (std::size_t i = 0; i < units_.size(); ++i) {
    const double lead = (standing.scores[i] - targets_[i]) / units_[i];
    least = std::min(least, lead);
    sum += lead;
  }
  return least + kShareOfSum * sum;
}

}  // namespace waypost
