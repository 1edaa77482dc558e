#pragma once

#include <memory>
#include <span>
#include <vector>

namespace waypost {

// Gaussian process regression with a Matérn 5/2 kernel, for a quantity that is seen in stages, as a
// trial's score is at each rung. A stage's value is linear in the two before it, plus a process of
// its own, so the model learns how far each stage predicts the next. With one stage it is an
// ordinary Gaussian process. It is immutable, so several threads may use it at once.
// Kennedy and O'Hagan, "Predicting the output from a complex computer code when fast approximations
// are available", Biometrika 2000.
class GaussianProcess {
 public:
  struct Sample {
    // Each coordinate should span about 1. On an unordered axis, only equality counts.
    std::vector<double> place;
    std::vector<double> values;  // Those of the first stages, on a scale of about 1.
    double hint = 0;             // A guess at the last value, which the model learns to weigh.
  };

  struct Data {
    std::vector<bool> is_ordered;  // By axis.
    std::size_t stages = 1;
    std::vector<Sample> samples;
  };

  // The logarithms of each axis's length scale, and then of each stage's variances.
  using Hyperparameters = std::vector<double>;

  struct Estimate {
    double mean = 0;
    double deviation = 0;  // It includes the noise.
  };

  // Returns the most probable hyperparameters. Its time is cubic in the number of samples.
  static Hyperparameters fit(const Data& data);

  GaussianProcess(const Data& data, const Hyperparameters& hyperparameters);

  // Returns the deviation of the last stage's noise.
  double noise() const;
  // Estimates each query's last value, given the values that it has.
  std::vector<Estimate> predict(std::span<const Sample> queries) const;
  // Fills in the values that each query lacks with their means. It costs far less than `predict`.
  void complete(std::span<Sample> queries) const;
  // Returns the mean of the first value at each query's place.
  std::vector<double> first_means(std::span<const Sample> queries) const;

 private:
  // Eigen takes long to compile, so only the source file includes it.
  struct Posterior;
  std::shared_ptr<const Posterior> posterior_;
};

}  // namespace waypost
