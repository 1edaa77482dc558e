#pragma once

#include <cstdint>
#include <vector>

namespace waypost {

// A rising map from scores of any scale to values that suit a Gaussian process. It is immutable.
class Warp {
 public:
  enum class Shape : std::uint8_t {
    // For finding the best score. By the gap to that, it squeezes the worst ones, so that a loss
    // that has blown up cannot flatten the rest. By rank, it spreads out a crowd of nearly equal
    // scores, such as those of configs that have yet to learn.
    kForBest,
    // For a score that is traded against others, and so matters over its whole range. It squeezes
    // the worst ones only as far as they form a long tail.
    kForRange,
    // For a margin, which matters most near 0. It squeezes both ends.
    kForSign,
  };

  // `scores` are finite, and larger is better. Their values get a mean of 0 and a deviation of 1.
  explicit Warp(std::vector<double> scores = {}, Shape shape = Shape::kForBest);

  // NaN stands for a failure, which is worse than any score.
  double operator()(double score) const;
  // Counts the scores that all but equal the best.
  std::size_t ties_with_best() const;
  // Returns the score that has this value. It is not for kForBest.
  double inverse(double value) const;

 private:
  double unscaled(double score) const;
  double skewness() const;

  Shape shape_;
  double bend_ = 1;  // The distance from the best score, or from 0, up to which it is about linear.
  std::vector<double> sorted_;
  double spread_ = 1;  // From the best score to the median, or to the worst if those are equal.
  double mean_ = 0;
  double deviation_ = 1;
};

}  // namespace waypost
