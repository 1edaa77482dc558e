#include "elastic/gradient_noise.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/json.h"

namespace waypost {
namespace {

constexpr double kDecay = 0.999;
constexpr double kMinVariance = 1e-6;

}  // namespace

double GradientNoise::gain(double scale) const {
  const double denominator = variance / scale + signal;
  return denominator > 0 ? (variance + signal) / denominator : 1;
}

NoiseEstimate::NoiseEstimate(const Value& stored) : is_from_pairs_(stored["from_pairs"].is_true()) {
  for (std::size_t i = 0; i < sums_.size(); ++i) sums_[i] = stored.at("sums").list().at(i).number();
}

Value NoiseEstimate::to_value() const {
  return Value::Map{{"sums", Value::list_of(sums_)}, {"from_pairs", is_from_pairs_}};
}

void NoiseEstimate::update(double mean_square, double square_of_mean, std::size_t count,
                           double scale) {
  if (!std::isfinite(mean_square) || !std::isfinite(square_of_mean)) return;
  const bool is_pair = count == 1;
  // A pair from two steps overstates the noise, because the model changed in between. The estimate
  // from pairs is therefore dropped as soon as one step has several gradients.
  if (std::exchange(is_from_pairs_, is_pair) && !is_pair) sums_ = {};
  const double gradients = is_pair ? 2 : static_cast<double>(count);
  if (is_pair) scale *= 2;
  const std::array<double, 3> sample = {
      (gradients * square_of_mean - mean_square) / (gradients - 1),
      (mean_square - square_of_mean) * scale / (gradients - 1), 1};
  const double decay = std::pow(kDecay, scale);
  for (std::size_t i = 0; i < sums_.size(); ++i) sums_[i] = std::lerp(sample[i], sums_[i], decay);
}

GradientNoise NoiseEstimate::noise() const {
  const auto& [signal, variance, weight] = sums_;
  if (weight == 0) return {};
  return {std::max(signal / weight, 0.0), std::max(variance / weight, kMinVariance)};
}

double learning_rate_factor(const std::string& rule, double scale, double gain, double warm_ups) {
  if (rule == "adascale") return gain;
  if (rule == "adamscale") return std::sqrt(gain);
  if (rule == "linear") return scale;
  if (rule == "sqrt") return std::sqrt(scale);
  if (rule == "legw") return std::sqrt(scale) * std::min(1.0, warm_ups / scale);
  if (rule == "none") return 1;
  refuse("lr_scaling must be 'adascale', 'adamscale', 'linear', 'sqrt', 'legw' or 'none', not {}.",
         preview(rule));
}

}  // namespace waypost
