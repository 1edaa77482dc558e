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
// For a range, the bend is the widest between these, in spreads, that leaves no longer a tail.
constexpr double kMostBend = 32;
constexpr double kLeastBend = 0.1;
constexpr double kMostSkewness = 0.5;
constexpr double kSignBend = 4;  // In typical margins.

double bounded(double score) { return std::clamp(score, -kLargestScore, kLargestScore); }

}  // namespace

Warp::Warp(std::vector<double> scores, Shape shape) : shape_(shape), sorted_(std::move(scores)) {
  std::ranges::transform(sorted_, sorted_.begin(), bounded);
  std::ranges::sort(sorted_);
  if (sorted_.empty()) return;
  const double best = sorted_.back();
  const double median = sorted_[(sorted_.size() - 1) / 2];
  const bool differ = sorted_.front() < best;
  if (differ) spread_ = best - (median < best ? median : sorted_.front());
  if (shape_ == Shape::kForSign) {
    std::vector<double> sizes = sorted_;
    for (double& size : sizes) size = std::abs(size);
    std::ranges::sort(sizes);
    bend_ = kSignBend * std::max({sizes[sizes.size() / 2], sizes.back() * 1e-12, 1e-100});
  } else if (shape_ == Shape::kForRange) {
    bend_ = kMostBend * spread_;
    while (bend_ > kLeastBend * spread_ && skewness() < -kMostSkewness) bend_ /= 2;
  }

  double sum = 0;
  double squares = 0;
  for (const double score : sorted_) {
    const double value = unscaled(score);
    sum += value;
    squares += value * value;
  }
  const auto count = static_cast<double>(sorted_.size());
  mean_ = sum / count;
  if (differ) deviation_ = std::sqrt(std::max(squares / count - mean_ * mean_, 1e-24));
}

double Warp::skewness() const {
  const auto count = static_cast<double>(sorted_.size());
  std::vector<double> values;
  double mean = 0;
  for (const double score : sorted_) mean += values.emplace_back(unscaled(score)) / count;
  double squares = 0;
  double cubes = 0;
  for (const double value : values) {
    squares += (value - mean) * (value - mean) / count;
    cubes += (value - mean) * (value - mean) * (value - mean) / count;
  }
  return squares > 0 ? cubes / squares / std::sqrt(squares) : 0;
}

double Warp::operator()(double score) const {
  return sorted_.empty() ? 0 : (unscaled(score) - mean_) / deviation_;
}

std::size_t Warp::ties_with_best() const {
  constexpr double kTie = 1e-6;  // In spreads.
  if (sorted_.empty()) return 0;
  return static_cast<std::size_t>(
      sorted_.end() - std::ranges::lower_bound(sorted_, sorted_.back() - kTie * spread_));
}

double Warp::inverse(double value) const {
  if (sorted_.empty()) return value;
  value = value * deviation_ + mean_;
  if (shape_ == Shape::kForSign) return bounded(bend_ * std::sinh(value));
  return bounded(sorted_.back() + bend_ * (value > 0 ? value : -std::expm1(-value)));
}

double Warp::unscaled(double score) const {
  const bool has_failed = std::isnan(score);
  const double worst = std::min(sorted_.front(), sorted_.back() - spread_);
  if (shape_ == Shape::kForSign) {
    return std::asinh(bounded((has_failed ? std::min(worst, -bend_) : score) / bend_));
  }
  if (shape_ == Shape::kForRange) {
    const double lead = bounded(((has_failed ? worst : bounded(score)) - sorted_.back()) / bend_);
    return lead > 0 ? lead : -std::log1p(-lead);
  }
  const double gap =
      std::clamp((sorted_.back() - (has_failed ? worst : bounded(score))) / spread_, 0.0, 1e12);
  const double by_gap = -std::log1p(gap / (1 + gap / kWidestGap) / kLinearGap);

  const auto [low, high] =
      std::ranges::equal_range(sorted_, has_failed ? -HUGE_VAL : bounded(score));
  const auto ahead = static_cast<double>((sorted_.end() - low) + (sorted_.end() - high)) / 2;
  const double by_rank = -std::log(kTopShare + ahead / static_cast<double>(sorted_.size()));
  return std::lerp(by_gap, by_rank, kRankWeight);
}

}  // namespace waypost
