#pragma once

#include <array>
#include <string>

#include "base/value.h"

namespace waypost {

// The signal and the noise in a job's gradients, which determine how much a larger batch helps.
struct GradientNoise {
  double signal = 1;    // The squared norm of the true gradient.
  double variance = 0;  // The variance of the gradient of a batch of the initial size.

  // Returns the progress of one step, measured in steps with the initial batch. `scale` is the
  // total batch size divided by the initial one.
  double gain(double scale) const;
};

// Estimates the GradientNoise of a training run as an exponential moving average. The elastic
// optimizer owns it, and saves it in checkpoints. It is not thread-safe.
class NoiseEstimate {
 public:
  NoiseEstimate() = default;
  explicit NoiseEstimate(const Value& stored);
  Value to_value() const;

  // Adds a step that had `count` gradients. `mean_square` is the mean of their squared norms, and
  // `square_of_mean` is the squared norm of their mean. If `count` is 1, both describe the pair of
  // this step's gradient and the previous step's. `scale` is as in GradientNoise::gain.
  void update(double mean_square, double square_of_mean, std::size_t count, double scale);
  GradientNoise noise() const;

 private:
  // The moving averages of the signal, the variance and the constant 1. The third corrects the bias
  // of the other two towards their initial 0.
  std::array<double, 3> sums_{};
  bool is_from_pairs_ = false;
};

// Returns the factor for a step's learning rate. `rule` is "adascale", "adamscale", "linear",
// "sqrt", "legw" or "none". `scale` and `gain` are as in GradientNoise::gain. Only "legw" uses
// `warm_ups`, which is the progress so far divided by the length of the warm-up at a scale of 1.
double learning_rate_factor(const std::string& rule, double scale, double gain, double warm_ups);

}  // namespace waypost
