#pragma once

#include <vector>

namespace waypost {

// A rising map from scores of any scale to values that suit a Gaussian process. It blends two
// views. By the gap to the best score, it squeezes the worst ones, so that a loss that has blown up
// cannot flatten the rest. By rank, it spreads out a crowd of nearly equal scores, such as those of
// configs that have yet to learn. It is immutable.
class Warp {
 public:
  // `scores` are finite, and larger is better. Their values get a mean of 0 and a deviation of 1.
  explicit Warp(std::vector<double> scores = {});

  // NaN stands for a failure, which is worse than any score.
  double operator()(double score) const;

 private:
  std::vector<double> sorted_;
  double spread_ = 1;  // From the best score to the median, or to the worst if those are equal.
  double mean_ = 0;
  double deviation_ = 1;
};

}  // namespace waypost
