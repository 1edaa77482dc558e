#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "numeric/gaussian_process.h"

namespace waypost {

// Regression by gradient-boosted trees, which suits many samples, steps and categories. It takes
// the data of a Gaussian process with one stage. It is immutable. Friedman, "Greedy Function
// Approximation: A Gradient Boosting Machine", Annals of Statistics 2001.
class BoostedTrees {
 public:
  using Sample = GaussianProcess::Sample;

  // It keeps as many trees as predict `held_out` best.
  BoostedTrees(const GaussianProcess::Data& data, std::span<const Sample> held_out);

  std::vector<double> predict(std::span<const Sample> queries) const;

 private:
  static constexpr std::size_t kBins = 32;
  static constexpr std::size_t kDepth = 4;
  static constexpr std::size_t kLeaves = 1U << kDepth;

  // Sorts one axis's coordinates into bins. Categories are ordered by their mean values.
  struct Binning {
    std::vector<double> keys;        // The bins' lower edges, or the categories.
    std::vector<std::uint8_t> bins;  // By category. It is empty for an ordered axis.

    std::uint8_t bin_of(double coordinate) const;
  };
  struct Split {
    std::size_t axis = 0;
    std::uint8_t last_left_bin = kBins;
  };
  // A full tree, in which node i has the children 2i and 2i + 1. Node 0 is not used.
  struct Tree {
    std::array<Split, kLeaves> splits;
    std::array<double, kLeaves> leaves{};

    double value_at(const std::uint8_t* bins) const;
  };
  struct Tally;

  static Binning binning_of(const GaussianProcess::Data& data, std::size_t axis);
  static Split best_split(std::span<const Tally> histograms);
  // Returns a row of bins for each sample.
  std::vector<std::uint8_t> binned(std::span<const Sample> samples) const;
  // Takes the new tree's values off the residuals.
  Tree grow(const std::vector<std::uint8_t>& bins, std::vector<double>& residuals) const;

  std::vector<Binning> binnings_;  // By axis.
  double mean_ = 0;
  std::vector<Tree> trees_;
};

}  // namespace waypost
