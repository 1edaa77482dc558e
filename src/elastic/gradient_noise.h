#pragma once

#include <array>
#include <string>

#include "base/value.h"

namespace waypost {

// `scale` is a total batch over the initial one, here and below.
struct GradientNoise {
  double signal = 1;    // The squared norm of the true gradient.
  double variance = 0;  // Of the gradient of an initial batch.

  // How many initial batches' worth of progress a step makes.
  double gain(double scale) const;
};

// Follows the noise of a training run.
class NoiseEstimate {
 public:
  NoiseEstimate() = default;
  explicit NoiseEstimate(const Value& stored);
  Value to_value() const;

  // A step had `count` gradients, of which `mean_square` is the mean of the squared norms and
  // `square_of_mean` the squared norm of the mean. With a count of 1, the two describe this step's
  // gradient together with the last one's.
  void update(double mean_square, double square_of_mean, std::size_t count, double scale);
  GradientNoise noise() const;

 private:
  // Moving sums of the signal, the variance and 1.
  std::array<double, 3> sums_{};
  bool is_from_pairs_ = false;
};

// What a step's learning rate is multiplied by. `rule` is "adascale", "adamscale", "linear",
// "sqrt", "legw" or "none". For "legw", `warm_ups` is the progress so far over the warm-up at a
// scale of 1.
double learning_rate_factor(const std::string& rule, double scale, double gain, double warm_ups);

}  // namespace waypost
