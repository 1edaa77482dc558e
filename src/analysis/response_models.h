#pragma once

#include <functional>

#include "numeric/gaussian_process.h"

namespace waypost {

// Models of how a value depends on the parameters. Each is fitted without one fold of the samples,
// so that their errors there and their disagreement show how far to trust them. They are Gaussian
// processes or boosted trees, whichever predict better. It is immutable.
class ResponseModels {
 public:
  using Sample = GaussianProcess::Sample;
  using Model = std::function<std::vector<double>(std::span<const Sample>)>;

  // `data` has one stage, a deviation of 1, an axis and at least two samples.
  explicit ResponseModels(const GaussianProcess::Data& data);

  const std::vector<Model>& models() const { return models_; }
  // Returns the share of the variance that they predict in samples that they have not seen.
  double explained() const { return explained_; }
  // Returns the deviation of the noise that a Gaussian process finds, or 0 if none was fitted.
  double noise() const { return noise_; }

 private:
  std::vector<Model> models_;
  double explained_ = 0;
  double noise_ = 0;
};

// Returns the standard error of the mean of a figure that each of the models has given.
double jackknife_error(std::span<const double> by_model);

}  // namespace waypost
