#include "numeric/boosted_trees.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace waypost {
namespace {

constexpr std::size_t kMaxTrees = 120;
constexpr std::size_t kPatience = 12;
constexpr double kLearningRate = 0.2;
// A leaf counts as having this many more samples, of the value 0, so that a small one says little.
constexpr double kPriorCount = 3;

}  // namespace

struct BoostedTrees::Tally {
  void add(const Tally& other) {
    sum += other.sum;
    count += other.count;
  }
  double value() const { return sum / (count + kPriorCount); }
  double gain() const { return sum * value(); }

  double sum = 0;
  double count = 0;
};

BoostedTrees::BoostedTrees(const GaussianProcess::Data& data, std::span<const Sample> held_out) {
  const std::size_t axes = data.is_ordered.size();
  for (std::size_t axis = 0; axis < axes; ++axis) binnings_.push_back(binning_of(data, axis));
  for (const Sample& each : data.samples)
    mean_ += each.values.front() / static_cast<double>(data.samples.size());
  const auto residuals_of = [this](std::span<const Sample> samples) {
    std::vector<double> residuals;
    for (const Sample& each : samples) residuals.push_back(each.values.front() - mean_);
    return residuals;
  };
  const std::vector<std::uint8_t> bins = binned(data.samples);
  const std::vector<std::uint8_t> held_out_bins = binned(held_out);
  std::vector<double> residuals = residuals_of(data.samples);
  std::vector<double> errors = residuals_of(held_out);

  std::pair<double, std::size_t> best{HUGE_VAL, 0};
  while (trees_.size() < std::min(kMaxTrees, best.second + kPatience)) {
    const Tree& tree = trees_.emplace_back(grow(bins, residuals));
    double squares = 0;
    for (std::size_t row = 0; row < errors.size(); ++row) {
      errors[row] -= tree.value_at(&held_out_bins[row * axes]);
      squares += errors[row] * errors[row];
    }
    best = std::min(best, {squares, trees_.size()});
  }
  trees_.resize(best.second);
}

BoostedTrees::Binning BoostedTrees::binning_of(const GaussianProcess::Data& data,
                                               std::size_t axis) {
  Binning binning;
  if (data.is_ordered[axis]) {
    std::vector<double> sorted;
    sorted.reserve(data.samples.size());
    for (const Sample& each : data.samples) sorted.push_back(each.place[axis]);
    std::ranges::sort(sorted);
    // A search crowds its trials together, so half the edges go by distance rather than by rank.
    constexpr std::size_t kHalf = kBins / 2;
    for (std::size_t i = 1; i < kHalf; ++i) {
      binning.keys.push_back(sorted[(2 * i - 1) * sorted.size() / (kBins - 2)]);
      binning.keys.push_back(
          std::lerp(sorted.front(), sorted.back(), static_cast<double>(i) / kHalf));
    }
    std::ranges::sort(binning.keys);
    return binning;
  }
  std::map<double, Tally> categories;
  for (const Sample& each : data.samples)
    categories[each.place[axis]].add({each.values.front(), 1});
  std::vector<double> means;
  means.reserve(categories.size());
  for (const auto& [category, tally] : categories) means.push_back(tally.value());
  std::ranges::sort(means);
  for (const auto& [category, tally] : categories) {
    const auto rank =
        static_cast<std::size_t>(std::ranges::lower_bound(means, tally.value()) - means.begin());
    binning.keys.push_back(category);
    binning.bins.push_back(static_cast<std::uint8_t>(rank * kBins / means.size()));
  }
  return binning;
}

std::uint8_t BoostedTrees::Binning::bin_of(double coordinate) const {
  const auto above =
      static_cast<std::size_t>(std::ranges::upper_bound(keys, coordinate) - keys.begin());
  if (bins.empty()) return static_cast<std::uint8_t>(above);
  return above > 0 && keys[above - 1] == coordinate ? bins[above - 1] : kBins / 2;
}

std::vector<std::uint8_t> BoostedTrees::binned(std::span<const Sample> samples) const {
  std::vector<std::uint8_t> bins;
  bins.reserve(samples.size() * binnings_.size());
  for (const Sample& each : samples) {
    for (std::size_t axis = 0; axis < binnings_.size(); ++axis)
      bins.push_back(binnings_[axis].bin_of(each.place[axis]));
  }
  return bins;
}

BoostedTrees::Split BoostedTrees::best_split(std::span<const Tally> histograms) {
  Tally whole;
  for (const Tally& each : histograms.first(kBins)) whole.add(each);
  Split best;
  double most = whole.gain();
  for (std::size_t axis = 0; axis < histograms.size() / kBins; ++axis) {
    Tally left;
    for (std::size_t bin = 0; bin < kBins; ++bin) {
      const Tally& own = histograms[axis * kBins + bin];
      if (own.count == 0) continue;
      left.add(own);
      const double gain =
          left.gain() + Tally{whole.sum - left.sum, whole.count - left.count}.gain();
      if (left.count == whole.count || gain <= most) continue;
      most = gain;
      best = {axis, static_cast<std::uint8_t>(bin)};
    }
  }
  return best;
}

BoostedTrees::Tree BoostedTrees::grow(const std::vector<std::uint8_t>& bins,
                                      std::vector<double>& residuals) const {
  const std::size_t axes = binnings_.size();
  Tree tree;
  std::vector<std::size_t> nodes(residuals.size(), 1);
  for (std::size_t first = 1; first < kLeaves; first *= 2) {
    std::vector<Tally> histograms(first * axes * kBins);
    for (std::size_t row = 0; row < nodes.size(); ++row) {
      Tally* own = &histograms[(nodes[row] - first) * axes * kBins];
      const Tally sample{residuals[row], 1};
      for (std::size_t axis = 0; axis < axes; ++axis)
        own[axis * kBins + bins[row * axes + axis]].add(sample);
    }
    for (std::size_t i = 0; i < first; ++i) {
      tree.splits[first + i] =
          best_split(std::span(histograms).subspan(i * axes * kBins, axes * kBins));
    }
    for (std::size_t row = 0; row < nodes.size(); ++row) {
      const Split& split = tree.splits[nodes[row]];
      nodes[row] = 2 * nodes[row] + (bins[row * axes + split.axis] > split.last_left_bin ? 1 : 0);
    }
  }
  std::array<Tally, kLeaves> tallies{};
  for (std::size_t row = 0; row < nodes.size(); ++row)
    tallies[nodes[row] - kLeaves].add({residuals[row], 1});
  for (std::size_t leaf = 0; leaf < kLeaves; ++leaf)
    tree.leaves[leaf] = kLearningRate * tallies[leaf].value();
  for (std::size_t row = 0; row < nodes.size(); ++row)
    residuals[row] -= tree.leaves[nodes[row] - kLeaves];
  return tree;
}

double BoostedTrees::Tree::value_at(const std::uint8_t* bins) const {
  std::size_t node = 1;
  for (std::size_t depth = 0; depth < kDepth; ++depth) {
    node = 2 * node + (bins[splits[node].axis] > splits[node].last_left_bin ? 1 : 0);
  }
  return leaves[node - kLeaves];
}

std::vector<double> BoostedTrees::predict(std::span<const Sample> queries) const {
  const std::vector<std::uint8_t> bins = binned(queries);
  std::vector<double> values(queries.size(), mean_);
  for (const Tree& tree : trees_) {
    for (std::size_t row = 0; row < values.size(); ++row)
      values[row] += tree.value_at(&bins[row * binnings_.size()]);
  }
  return values;
}

}  // namespace waypost
