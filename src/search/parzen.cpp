#include "search/parzen.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace waypost {
namespace {

constexpr double kGoodFactor = 1.0;
constexpr double kGoodPower = 0.5;
constexpr double kMaxGood = 32;
constexpr double kWeightPower = 1.0;
constexpr double kSpreadFactor = 0.7;
constexpr double kPooling = 0.25;
constexpr double kFloor = 0.5;
constexpr double kFloorPower = 0.7;
constexpr double kCellFloor = 0.4;
constexpr double kImpurityFactor = 0.5;
constexpr double kChangeFloor = 0.15;
constexpr double kShrink = 0.0;
constexpr double kCross = 0.0;
constexpr double kDifference = 0.0;
constexpr double kJump = 0.02;
constexpr double kKeep = 0.0;
constexpr double kScaleRange = 0.0;
constexpr double kClamp = 0.0;
constexpr double kCap = 12;
constexpr double kGoodWidening = 1.0;
constexpr double kBadWidening = 1.0;
constexpr double kGoodUniform = 0.1;
constexpr double kBadUniform = 1.0;
constexpr double kGoodInBad = 0.001;
constexpr double kBadPower = 1.0;
constexpr double kAboutBest = 0.0;
constexpr double kLiar = 1.0;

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

}  // namespace

std::size_t Parzen::good_count(std::size_t ended) {
  return static_cast<std::size_t>(
      std::min(std::ceil(kGoodFactor * 10 * std::pow(ended / 100.0, kGoodPower)), kMaxGood));
}

Parzen::Parzen(const std::vector<Axis>& axes, const Observations& observations,
               std::vector<std::size_t> good)
    : axes_(axes), observations_(observations), good_(std::move(good)) {
  double total = 0;
  for (std::size_t rank = 0; rank < good_.size(); ++rank) {
    total +=
        weights_.emplace_back(std::pow(static_cast<double>(good_.size() - rank), kWeightPower));
  }
  double sum = 0;
  for (double& weight : weights_) cumulative_.push_back(sum += weight /= total);
  fit_widths();
}

void Parzen::fit_widths() {
  double pooled = 0, ordered = 0;
  std::vector<double> shares;
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    const Axis& axis = axes_[i];
    double total = 1e-9, mean = 0.5e-9, square = 1e-9 / 3;
    if (!axis.ordered) shares.assign(static_cast<std::size_t>(axis.levels), 0);
    for (std::size_t rank = 0; rank < good_.size(); ++rank) {
      if (!observations_.has_value(good_[rank], i)) continue;
      const double place = observations_.places_from(good_[rank])[i];
      total += weights_[rank];
      mean += weights_[rank] * place;
      square += weights_[rank] * place * place;
      if (!axis.ordered) shares[static_cast<std::size_t>(axis.level_at(place))] += weights_[rank];
    }
    mean /= total;
    means_.push_back(mean);
    if (axis.ordered) {
      const double off = observations_.places_from(good_[0])[i] - mean;
      widths_.push_back(std::max(square / total - mean * mean, 0.0) + kAboutBest * off * off);
      pooled += widths_.back();
      ++ordered;
    } else {
      double purity = 0;
      for (const double share : shares) purity += share * share / (total * total);
      widths_.push_back(std::min(1.0, kChangeFloor + kImpurityFactor * (1 - purity)));
    }
  }
  const double floor = kFloor * 0.04 * std::pow(observations_.ended() / 100.0, -kFloorPower);
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    if (!axes_[i].ordered) continue;
    const double spread = std::sqrt(std::lerp(widths_[i], pooled / ordered, kPooling));
    const double cell = axes_[i].is_discrete() ? kCellFloor / axes_[i].levels : 0;
    widths_[i] = std::max({kSpreadFactor * spread, floor, cell});
  }
}

std::size_t Parzen::pick_good(Random& random) const {
  const auto found = std::ranges::lower_bound(cumulative_, random.unit());
  return good_[std::min<std::size_t>(found - cumulative_.begin(), good_.size() - 1)];
}

void Parzen::draw(Cube::Point& point, double reach, Random& random) const {
  point.resize(axes_.size());
  const float* first = observations_.places_from(pick_good(random));
  const float* second = observations_.places_from(pick_good(random));
  const float* third = observations_.places_from(pick_good(random));
  const double scale = reach * std::exp2(kScaleRange * (2 * random.unit() - 1));
  const double along = kDifference * bell(random);
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    const double centre = random.unit() < kCross ? second[i] : first[i];
    const double coin = random.unit();
    if (!axes_[i].ordered) {
      point[i] = coin < reach * widths_[i] ? random.unit() : centre;
    } else if (coin < kJump * 5 / axes_.size()) {
      point[i] = random.unit();
    } else {
      const double step = 1 - coin < kKeep ? 0.1 : 1;
      const double place = centre + kShrink * (means_[i] - centre) +
                           along * (second[i] - third[i]) +
                           step * scale * widths_[i] * bell(random);
      point[i] = kClamp > 0.5 ? std::clamp(place, 0.0, 1.0) : reflected(place);
    }
  }
}

Parzen::Scores Parzen::log_density(const Kernels& kernels,
                                   const std::vector<Cube::Point>& candidates) const {
  std::vector<float> scales(axes_.size());
  std::vector<float> places(axes_.size() * kCandidates);
  std::vector<float> caps(places.size());
  Scores volumes{};
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    const double width = widths_[i] * kernels.widening;
    const double levels = axes_[i].levels;
    double scale = std::sqrt(std::numbers::log2e / 2) / width;
    double cap = kCap;
    double volume = std::min(1.0, std::max(2.5066 * width, levels > 0 ? 1 / levels : 0));
    if (!axes_[i].ordered) {
      const double change = std::min(width, 1.0);
      const double stay = levels * (1 - change) + change;
      scale = 16 * levels;
      cap = std::log2(stay / change);
      volume = 1 / stay;
    }
    scales[i] = static_cast<float>(scale);
    const double log_volume = std::log2(volume);
    for (std::size_t c = 0; c < kCandidates; ++c) {
      if (std::isnan(candidates[c][i])) continue;
      places[i * kCandidates + c] = static_cast<float>(candidates[c][i]) * scales[i];
      caps[i * kCandidates + c] = static_cast<float>(cap);
      volumes[c] += log_volume;
    }
  }
  std::array<float, kCandidates> least_costs{};
  std::array<float, kCandidates> sums{};
  const double uniform = std::log2(kernels.uniform_weight);
  for (std::size_t c = 0; c < kCandidates; ++c) {
    least_costs[c] = static_cast<float>(-volumes[c] - uniform);
    sums[c] = 1;
  }
  sum_kernels({axes_.size(), kernels.costs.size(), kernels.centres, kernels.costs.data(),
               scales.data(), places.data(), caps.data(), least_costs.data(), sums.data()});
  Scores scores{};
  for (std::size_t c = 0; c < kCandidates; ++c) {
    scores[c] = std::log2(sums[c]) - least_costs[c] - volumes[c];
  }
  return scores;
}

std::vector<Cube::Point> Parzen::ranked(std::vector<Cube::Point> candidates) const {
  const std::size_t first = observations_.size() - std::min(observations_.size(), kWindow);
  Kernels rest{observations_.places_from(first), std::vector<float>(observations_.size() - first),
               kBadWidening, kBadUniform};
  for (std::size_t i = first; i < observations_.size(); ++i) {
    if (observations_.is_running(i)) rest.costs[i - first] = -std::log2(kLiar);
  }
  Kernels good{nullptr, {}, kGoodWidening, kGoodUniform};
  std::vector<float> centres;
  for (std::size_t rank = 0; rank < good_.size(); ++rank) {
    const float* row = observations_.places_from(good_[rank]);
    centres.insert(centres.end(), row, row + axes_.size());
    good.costs.push_back(static_cast<float>(-std::log2(weights_[rank])));
    if (good_[rank] >= first) rest.costs[good_[rank] - first] = -std::log2(kGoodInBad);
  }
  good.centres = centres.data();
  const Scores above = log_density(good, candidates);
  const Scores below = log_density(rest, candidates);
  std::array<std::size_t, kCandidates> order{};
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::ranges::sort(order, {},
                    [&](std::size_t c) { return std::pair(kBadPower * below[c] - above[c], c); });
  std::vector<Cube::Point> sorted;
  sorted.reserve(kCandidates);
  for (const std::size_t c : order) sorted.push_back(std::move(candidates[c]));
  return sorted;
}

}  // namespace waypost
