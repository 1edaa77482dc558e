#include "search/parzen.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

namespace waypost {
namespace {

// These were chosen on the tuning half of benchmarks/sampler_tasks.py.

// Past this, more good trials only blur the best ones.
constexpr double kMaxGood = 32;

// A kernel's width over the good trials' spread. Below 1, so that the search closes in.
constexpr double kSpreadFactor = 0.6;
// After n trials a width is at least this over n**1.5, or the first few would end the search.
constexpr double kWidthFloor = 20;
// In cells of a discrete axis: enough to reach the next one.
constexpr double kCellFloor = 0.45;
// Places are stored as floats, and a step is reflected only once.
constexpr double kMinWidth = 1e-6;
constexpr double kMaxWidth = 0.5;

// The chance that a candidate draws a category afresh, and the most that it does so on average.
constexpr double kChangeChance = 0.3;
constexpr double kMaxChanges = 2;

// How far a candidate moves from its good trial to the mean of all, which averages out their luck.
constexpr double kPullToMean = 0.7;
// Some axes barely move, as a step on all of them at once rarely gains on all.
constexpr double kShortStepChance = 0.5;
constexpr double kShortStep = 0.1;
// The mean number of ordered axes that a candidate draws afresh, to escape a local minimum.
constexpr double kJumps = 0.1;

// A poor trial rules out a smaller region than a good one recommends.
constexpr double kRestNarrowing = 0.8;
// The most that one axis can add to a cost, so that a jump on it leaves the others a say.
constexpr double kMaxAxisCost = 24;

constexpr float kNoWeight = std::numeric_limits<float>::infinity();

// Near enough to a standard normal, from one draw and with no call to the maths library.
double bell(Random& random) {
  const std::uint64_t bits = random.bits();
  std::uint64_t sum = 0;
  for (unsigned shift = 0; shift < 64; shift += 16) sum += (bits >> shift) & 0xffffU;
  return (static_cast<double>(sum) - 2 * 65535.0) * (std::numbers::sqrt3 / 65536);
}

double reflected(double place) {
  place = std::abs(place);
  return std::clamp(place > 1 ? 2 - place : place, 0.0, 1.0);
}

// A kernel on one axis, in the terms of KernelSum, and its integral over the axis.
struct Profile {
  double scale;
  double cap;
  double volume;
};

Profile ordered_profile(const Axis& axis, double deviation) {
  const double gaussian = std::sqrt(2 * std::numbers::pi) * deviation;
  return {.scale = std::sqrt(std::numbers::log2e / 2) / deviation,
          .cap = kMaxAxisCost,
          .volume = std::min(1.0, std::max(gaussian, axis.is_discrete() ? 1 / axis.levels : 0))};
}

// So steep that every other category costs the cap.
Profile category_profile(const Axis& axis, double change) {
  const double stay = axis.levels * (1 - change) + change;
  return {.scale = 16 * axis.levels, .cap = std::log2(stay / change), .volume = 1 / stay};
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
  const Fit category{.width = std::min(kChangeChance, kMaxChanges / std::max(unordered, 1.0))};
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    fits_.push_back(axes_[i].ordered ? fit_ordered(i) : category);
  }
}

// The spread is taken about the best trial, so it stays wide while that one is ahead of the pack.
Parzen::Fit Parzen::fit_ordered(std::size_t axis) const {
  std::optional<double> best;
  double total = 0, sum = 0, squares = 0;
  for (std::size_t rank = 0; rank < good_.size(); ++rank) {
    if (!trials_.has_value(good_[rank], axis)) continue;
    const double place = trials_.places_from(good_[rank])[axis];
    if (!best) best = place;
    total += weights_[rank];
    sum += weights_[rank] * place;
    squares += weights_[rank] * (place - *best) * (place - *best);
  }
  if (!best) return {.width = kMaxWidth, .mean = 0.5};
  const auto ended = static_cast<double>(trials_.ended());
  const double width =
      std::max({kSpreadFactor * std::sqrt(squares / total), kWidthFloor / ended / std::sqrt(ended),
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

void Parzen::draw(Cube::Point& point, double reach, Random& random) const {
  point.resize(axes_.size());
  const float* centre = trials_.places_from(pick_good(random));
  const double jump_chance = kJumps / static_cast<double>(std::max<std::size_t>(axes_.size(), 1));
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    const double width = reach * fits_[i].width;
    const double coin = random.unit();
    if (!axes_[i].ordered) {
      point[i] = coin < width ? random.unit() : centre[i];
    } else if (coin < jump_chance) {
      point[i] = random.unit();
    } else {
      const double start = centre[i] + kPullToMean * (fits_[i].mean - centre[i]);
      const double step = coin > 1 - kShortStepChance ? kShortStep * width : width;
      point[i] = reflected(start + step * bell(random));
    }
  }
}

Parzen::Scores Parzen::log_density(const Kernels& kernels,
                                   const std::vector<Cube::Point>& candidates) const {
  std::vector<float> scales(axes_.size());
  std::vector<float> places(axes_.size() * kCandidates);
  std::vector<float> caps(places.size());
  Scores log_volumes{};
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    const double width = fits_[i].width * kernels.narrowing;
    const Profile profile =
        axes_[i].ordered ? ordered_profile(axes_[i], width) : category_profile(axes_[i], width);
    scales[i] = static_cast<float>(profile.scale);
    const double log_volume = std::log2(profile.volume);
    for (std::size_t c = 0; c < kCandidates; ++c) {
      // An axis that the candidate lacks keeps a cap of 0, and so costs nothing.
      if (std::isnan(candidates[c][i])) continue;
      places[i * kCandidates + c] = static_cast<float>(candidates[c][i]) * scales[i];
      caps[i * kCandidates + c] = static_cast<float>(profile.cap);
      log_volumes[c] += log_volume;
    }
  }
  std::array<float, kCandidates> least_costs{};
  std::array<float, kCandidates> sums{};
  for (std::size_t c = 0; c < kCandidates; ++c) {
    least_costs[c] = static_cast<float>(kernels.flat_cost - log_volumes[c]);
    sums[c] = 1;
  }
  sum_kernels({axes_.size(), kernels.costs.size(), kernels.centres, kernels.costs.data(),
               scales.data(), places.data(), caps.data(), least_costs.data(), sums.data()});
  Scores scores{};
  for (std::size_t c = 0; c < kCandidates; ++c) {
    scores[c] = std::log2(sums[c]) - least_costs[c] - log_volumes[c];
  }
  return scores;
}

std::vector<Cube::Point> Parzen::ranked(std::vector<Cube::Point> candidates) const {
  const std::size_t first = trials_.size() - std::min(trials_.size(), kWindow);
  // The flat density weighs as much as one trial. Without it, the emptiest corner would win.
  Kernels rest{.centres = trials_.places_from(first),
               .costs = std::vector<float>(trials_.size() - first),
               .flat_cost = 0,
               .narrowing = kRestNarrowing};
  std::vector<float> centres, costs;
  for (std::size_t rank = 0; rank < good_.size(); ++rank) {
    const float* row = trials_.places_from(good_[rank]);
    centres.insert(centres.end(), row, row + axes_.size());
    costs.push_back(static_cast<float>(-std::log2(weights_[rank])));
    if (good_[rank] >= first) rest.costs[good_[rank] - first] = kNoWeight;
  }
  const Kernels good{
      .centres = centres.data(), .costs = std::move(costs), .flat_cost = kNoWeight, .narrowing = 1};

  const Scores above = log_density(good, candidates);
  const Scores below = log_density(rest, candidates);
  std::array<std::size_t, kCandidates> order{};
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::ranges::sort(order, {}, [&](std::size_t c) { return std::pair(below[c] - above[c], c); });
  std::vector<Cube::Point> sorted;
  sorted.reserve(kCandidates);
  for (const std::size_t c : order) sorted.push_back(std::move(candidates[c]));
  return sorted;
}

}  // namespace waypost
