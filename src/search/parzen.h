#pragma once

#include <array>

#include "search/kernel_sum.h"
#include "search/ranked_trials.h"

namespace waypost {

// TPE's two densities over the cube: one with a kernel at each good trial, and one with a kernel
// at each other trial. A kernel spans all axes, so the densities see how parameters go together.
class Parzen {
 public:
  static constexpr std::size_t kCandidates = KernelSum::kCandidates;
  // The other trials count only while they are this recent, which bounds the cost.
  static constexpr std::size_t kWindow = 2048;

  // How many of the trials that have ended are good.
  static std::size_t good_count(std::size_t ended);

  // `good` is best first, and not empty.
  Parzen(const std::vector<Axis>& axes, const RankedTrials& trials, std::vector<std::size_t> good);

  // A point near the good trials. `reach` multiplies the usual distance.
  void draw(Cube::Point& point, double reach, Random& random) const;
  // kCandidates settled points, by falling ratio of the good density to the other.
  std::vector<Cube::Point> ranked(std::vector<Cube::Point> candidates) const;

 private:
  using Scores = std::array<double, kCandidates>;

  struct Kernels {
    const float* centres;
    std::vector<float> costs;  // Minus the log2 of each one's weight.
    float flat_cost;           // Likewise for a flat density that is mixed in.
    double narrowing;          // Multiplies the widths.
  };

  // The shape of the good trials' kernels on one axis.
  struct Fit {
    // On an ordered axis, the standard deviation. On another, the chance of a fresh draw.
    double width = 0;
    double mean = 0;  // Of the good trials, on an ordered axis.
  };

  Fit fit_ordered(std::size_t axis) const;
  std::size_t pick_good(Random& random) const;
  Scores log_density(const Kernels& kernels, const std::vector<Cube::Point>& candidates) const;

  const std::vector<Axis>& axes_;
  const RankedTrials& trials_;
  std::vector<std::size_t> good_;
  std::vector<double> weights_;  // Of the good trials. They sum to 1.
  std::vector<Fit> fits_;
};

}  // namespace waypost
