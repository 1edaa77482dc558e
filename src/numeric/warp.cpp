#include "numeric/warp.h"

#include <algorithm>
#include <cmath>

namespace waypost {
namespace {

// Larger scores are cut to this, so that no difference overflows.
constexpr double kLargestScore = 1e300;
// In spreads below the best: the map is about linear up to the first, and flat beyond the second.
constexpr double kLinearGap = 0.6;
constexpr double kWidestGap = 30;
// Ranks within this top share differ little, so that the gaps among the best decide.
constexpr double kTopShare = 0.1;
constexpr double kRankWeight = 0.4;

double bounded(double score) { return std::clamp(score, -kLargestScore, kLargestScore); }

}  // namespace

Warp::Warp(std::vector<double> scores) : sorted_(std::move(scores)) {
  std::ranges::transform(sorted_, sorted_.begin(), bounded);
  std::ranges::sort(sorted_);
  if (sorted_.empty()) return;
  const double best = sorted_.back();
  const double median = sorted_[(sorted_.size() - 1) / 2];
  const bool differ = sorted_.front() < best;
  if (differ) spread_ = best - (median < best ? median : sorted_.front());

  double sum = 0;
  double squares = 0;
  for (const double score : sorted_) {
    const double value = (*this)(score);
    sum += value;
    squares += value * value;
  }
  const auto count = static_cast<double>(sorted_.size());
  mean_ = sum / count;
  if (differ) deviation_ = std::sqrt(squares / count - mean_ * mean_);
}

double Warp::operator()(double score) const {
  if (sorted_.empty()) return 0;
  const bool has_failed = std::isnan(score);
  const double worst = std::min(sorted_.front(), sorted_.back() - spread_);
  const double gap =
      std::clamp((sorted_.back() - (has_failed ? worst : bounded(score))) / spread_, 0.0, 1e12);
  const double by_gap = -std::log1p(gap / (1 + gap / kWidestGap) / kLinearGap);

  const auto [low, high] =
      std::ranges::equal_range(sorted_, has_failed ? -HUGE_VAL : bounded(score));
  const auto ahead = static_cast<double>((sorted_.end() - low) + (sorted_.end() - high)) / 2;
  const double by_rank = -std::log(kTopShare + ahead / static_cast<double>(sorted_.size()));
  return (std::lerp(by_gap, by_rank, kRankWeight) - mean_) / deviation_;
}

}  // namespace waypost
