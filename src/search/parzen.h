#pragma once

#include <array>

#include "search/kernel_sum.h"
#include "search/ranked_trials.h"

namespace waypost {

// TPE's two kernel density estimates over the cube. One has a kernel at each good trial, and the
// other has a kernel at each of the rest. The kernels are multivariate, so the densities capture
// how parameters interact.
//
// The TPE sampler builds one for each proposal. `axes` and `trials` must outlive it and stay
// unchanged. It is immutable.
class Parzen {
 public:
  static constexpr std::size_t kCandidates = KernelSum::kCandidates;
  // Only this many of the newest trials count towards the rest, which bounds a proposal's time.
  static constexpr std::size_t kWindow = 2048;

  // Returns how many of the ended trials count as good: the square root of their number, to a cap.
  static std::size_t good_count(std::size_t ended);

  // `good` lists trials from the best down, and must not be empty. Better trials weigh more.
  Parzen(const std::vector<Axis>& axes, const RankedTrials& trials, std::vector<std::size_t> good);

  // Draws a point near the good trials. `width_factor` multiplies the kernels' widths.
  void draw(Cube::Point& point, double width_factor, Random& random) const;
  // Sorts exactly kCandidates canonical points by the ratio of the good density to that of the
  // rest, the highest first.
  std::vector<Cube::Point> ranked(std::vector<Cube::Point> candidates) const;

 private:
  using Scores = std::array<double, kCandidates>;

  struct Kernels {
    const float* centres;
    std::vector<float> costs;  // The negative log2 of each kernel's weight.
    float flat_cost;           // The negative log2 of the weight of a uniform prior.
    double width_factor;       // Multiplies the widths in fits_.
  };

  // The shape of the good trials' kernels on one axis.
  struct AxisFit {
    // The standard deviation on an ordered axis, or the chance of resampling on a categorical one.
    double width = 0;
    double mean = 0;  // The good trials' weighted mean. Only an ordered axis uses it.
  };

  AxisFit fit_ordered(std::size_t axis) const;
  std::size_t pick_good(Random& random) const;
  Scores log_density(const Kernels& kernels, const std::vector<Cube::Point>& candidates) const;

  const std::vector<Axis>& axes_;
  const RankedTrials& trials_;
  std::vector<std::size_t> good_;
  std::vector<double> weights_;  // The weight of each trial in good_. They sum to 1.
  std::vector<AxisFit> fits_;    // Indexed by axis.
};

}  // namespace waypost
