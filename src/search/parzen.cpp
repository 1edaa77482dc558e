#include "search/parzen.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

namespace waypost {
namespace {

// This file's constants were chosen on the tuning half of benchmarks/sampler_tasks.py.

// The number of good trials is capped, because more would only dilute the best ones.
constexpr double kMaxGood = 32;

// A kernel's width is this times the good trials' spread. It is below 1 so that the search
// converges.
constexpr double kSpreadFactor = 0.6;
// After n trials a width is at least kWidthFloor / n**1.5. Otherwise the search would collapse onto
// the first few trials.
constexpr double kWidthFloor = 20;
// A front has to be filled rather than closed in on, so there it is at least this / sqrt(n).
constexpr double kWidthFloorOnFront = 0.7;
// The least width on a discrete axis, in cells. It is enough for a step to reach the next cell.
constexpr double kCellFloor = 0.45;
// Widths have a minimum because coordinates are stored as floats.
constexpr double kMinWidth = 1e-6;
// Widths have a maximum because a step is reflected off the ends of an axis only once.
constexpr double kMaxWidth = 0.5;

// The chance that a candidate resamples a categorical axis.
constexpr double kResampleChance = 0.3;
// With many categorical axes the chance is lowered, so that no more than this many are resampled on
// average.
constexpr double kMaxMeanResamples = 2;

// The fraction of the way that a candidate moves from its good trial to the mean of all good
// trials. Moving averages out the noise in their results.
constexpr double kPullToMean = 0.7;
// Each axis has this chance of a step that is only kShortStep times as long, because a full step on
// all axes at once rarely improves them all.
constexpr double kShortStepChance = 0.5;
constexpr double kShortStep = 0.1;
// The mean number of ordered axes that a candidate resamples, to escape a local minimum.
constexpr double kMeanJumps = 0.1;

// The kernels of the rest are narrower, because a poor trial rules out a smaller region than a good
// one recommends.
constexpr double kRestWidthFactor = 0.8;
// The most that one axis can add to a cost, so that the other axes still matter after a jump on
// one.
constexpr double kMaxAxisCost = 24;

constexpr float kZeroWeightCost = std::numeric_limits<float>::infinity();

// Approximates a standard normal by a sum of four uniforms. It takes one draw and does not call the
// maths library.
double approximate_normal(Random& random) {
  const std::uint64_t bits = random.bits();
  std::uint64_t sum = 0;
  for (unsigned shift = 0; shift < 64; shift += 16) sum += (bits >> shift) & 0xffffU;
  return (static_cast<double>(sum) - 2 * 65535.0) * (std::numbers::sqrt3 / 65536);
}

double reflected(double coordinate) {
  coordinate = std::abs(coordinate);
  return std::clamp(coordinate > 1 ? 2 - coordinate : coordinate, 0.0, 1.0);
}

// One axis's factor of a kernel. `scale` and `cap` are as in KernelSum, and `volume` is the
// factor's integral over the axis.
struct AxisKernel {
  double scale;
  double cap;
  double volume;
};

AxisKernel ordered_kernel(const Axis& axis, double deviation) {
  const double gaussian = std::sqrt(2 * std::numbers::pi) * deviation;
  return {.scale = std::sqrt(std::numbers::log2e / 2) / deviation,
          .cap = kMaxAxisCost,
          .volume = std::min(1.0, std::max(gaussian, axis.is_discrete() ? 1 / axis.levels : 0))};
}

// The scale is so large that any category but the kernel's own costs the full cap.
AxisKernel categorical_kernel(const Axis& axis, double resample_chance) {
  const double same_category_density = axis.levels * (1 - resample_chance) + resample_chance;
  return {.scale = 16 * axis.levels,
          .cap = std::log2(same_category_density / resample_chance),
          .volume = 1 / same_category_density};
}

}  // namespace

std::size_t Parzen::good_count(std::size_t ended) {
  return static_cast<std::size_t>(std::min(std::ceil(std::sqrt(ended)), kMaxGood));
}

Parzen::Parzen(const std::vector<Axis>& axes, const RankedTrials& trials,
               std::vector<std::size_t> good)
    : axes_(axes), trials_(trials), good_(std::move(good)) {
  for (std::size_t left = good_.size(); left > 0; --left) {
    weights_.push_back(static_cast<double>(left * left));
  }
  const double total = std::accumulate(weights_.begin(), weights_.end(), 0.0);
  for (double& weight : weights_) weight /= total;

  const auto unordered = static_cast<double>(std::ranges::count(axes_, false, &Axis::ordered));
  const AxisFit category{
      .width = std::min(kResampleChance, kMaxMeanResamples / std::max(unordered, 1.0))};
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    fits_.push_back(axes_[i].ordered ? fit_ordered(i) : category);
  }
}

// The spread is measured around the best trial rather than the mean, so the kernels stay wide while
// the best trial is far from the other good ones.
Parzen::AxisFit Parzen::fit_ordered(std::size_t axis) const {
  std::optional<double> best;
  double total = 0, sum = 0, squares = 0;
  for (std::size_t rank = 0; rank < good_.size(); ++rank) {
    if (!trials_.has_value(good_[rank], axis)) continue;
    const double coordinate = trials_.coordinates_from(good_[rank])[axis];
    if (!best) best = coordinate;
    total += weights_[rank];
    sum += weights_[rank] * coordinate;
    squares += weights_[rank] * (coordinate - *best) * (coordinate - *best);
  }
  if (!best) return {.width = kMaxWidth, .mean = 0.5};
  const auto ended = static_cast<double>(trials_.ended());
  const double width =
      std::max({kSpreadFactor * std::sqrt(squares / total), kWidthFloor / ended / std::sqrt(ended),
                trials_.seeks_front() ? kWidthFloorOnFront / std::sqrt(ended) : 0,
                axes_[axis].is_discrete() ? kCellFloor / axes_[axis].levels : 0});
  return {.width = std::clamp(width, kMinWidth, kMaxWidth), .mean = sum / total};
}

std::size_t Parzen::pick_good(Random& random) const {
  double left = random.unit();
  for (std::size_t rank = 0; rank < good_.size(); ++rank) {
    left -= weights_[rank];
    if (left < 0) return good_[rank];
  }
  return good_.front();
}

void Parzen::draw(Cube::Point& point, double width_factor, Random& random) const {
  point.resize(axes_.size());
  const float* centre = trials_.coordinates_from(pick_good(random));
  const double jump_chance =
      kMeanJumps / static_cast<double>(std::max<std::size_t>(axes_.size(), 1));
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    const double width = width_factor * fits_[i].width;
    const double uniform = random.unit();
    if (!axes_[i].ordered) {
      point[i] = uniform < width ? random.unit() : centre[i];
    } else if (uniform < jump_chance) {
      point[i] = random.unit();
    } else {
      const double start = centre[i] + kPullToMean * (fits_[i].mean - centre[i]);
      const double step = uniform > 1 - kShortStepChance ? kShortStep * width : width;
      point[i] = reflected(start + step * approximate_normal(random));
    }
  }
}

Parzen::Scores Parzen::log_density(const Kernels& kernels,
                                   const std::vector<Cube::Point>& candidates) const {
  std::vector<float> scales(axes_.size());
  std::vector<float> coordinates(axes_.size() * kCandidates);
  std::vector<float> caps(coordinates.size());
  Scores log_volumes{};
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    const double width = fits_[i].width * kernels.width_factor;
    const AxisKernel kernel =
        axes_[i].ordered ? ordered_kernel(axes_[i], width) : categorical_kernel(axes_[i], width);
    scales[i] = static_cast<float>(kernel.scale);
    const double log_volume = std::log2(kernel.volume);
    for (std::size_t c = 0; c < kCandidates; ++c) {
      // An axis that the candidate lacks keeps a cap of 0, and so costs nothing.
      if (std::isnan(candidates[c][i])) continue;
      coordinates[i * kCandidates + c] = static_cast<float>(candidates[c][i]) * scales[i];
      caps[i * kCandidates + c] = static_cast<float>(kernel.cap);
      log_volumes[c] += log_volume;
    }
  }
  std::array<float, kCandidates> min_costs{};
  std::array<float, kCandidates> sums{};
  for (std::size_t c = 0; c < kCandidates; ++c) {
    min_costs[c] = static_cast<float>(kernels.flat_cost - log_volumes[c]);
    sums[c] = 1;
  }
  sum_kernels({axes_.size(), kernels.costs.size(), kernels.centres, kernels.costs.data(),
               scales.data(), coordinates.data(), caps.data(), min_costs.data(), sums.data()});
  Scores scores{};
  for (std::size_t c = 0; c < kCandidates; ++c) {
    scores[c] = std::log2(sums[c]) - min_costs[c] - log_volumes[c];
  }
  return scores;
}

std::vector<Cube::Point> Parzen::ranked(std::vector<Cube::Point> candidates) const {
  const std::size_t first = trials_.size() - std::min(trials_.size(), kWindow);
  // The uniform prior weighs as much as one trial. Without it, the least explored corner of the
  // cube would always have the best ratio.
  Kernels rest{.centres = trials_.coordinates_from(first),
               .costs = std::vector<float>(trials_.size() - first),
               .flat_cost = 0,
               .width_factor = kRestWidthFactor};
  std::vector<float> centres, costs;
  for (std::size_t rank = 0; rank < good_.size(); ++rank) {
    const float* row = trials_.coordinates_from(good_[rank]);
    centres.insert(centres.end(), row, row + axes_.size());
    costs.push_back(static_cast<float>(-std::log2(weights_[rank])));
    if (good_[rank] >= first) rest.costs[good_[rank] - first] = kZeroWeightCost;
  }
  const Kernels good{.centres = centres.data(),
                     .costs = std::move(costs),
                     .flat_cost = kZeroWeightCost,
                     .width_factor = 1};

  const Scores log_good = log_density(good, candidates);
  const Scores log_rest = log_density(rest, candidates);
  std::array<std::size_t, kCandidates> order{};
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::ranges::sort(order, {},
                    [&](std::size_t c) { return std::pair(log_rest[c] - log_good[c], c); });
  std::vector<Cube::Point> sorted;
  sorted.reserve(kCandidates);
  for (const std::size_t c : order) sorted.push_back(std::move(candidates[c]));
  return sorted;
}

}  // namespace waypost
