#pragma once

#include <cmath>

#include "numeric/gaussian_process.h"
#include "search/cube.h"

namespace waypost {

// Returns data for a Gaussian process over the axes, with no samples yet.
inline GaussianProcess::Data empty_data(const std::vector<Axis>& axes, std::size_t stages) {
  GaussianProcess::Data data{.stages = stages};
  for (const Axis& axis : axes) data.is_ordered.push_back(axis.ordered);
  return data;
}

// Returns a sample with no values. An absent parameter lies in the middle of an ordered axis, and
// is a category of its own on any other.
inline GaussianProcess::Sample sample_at(const std::vector<Axis>& axes, Cube::Point point) {
  for (std::size_t i = 0; i < point.size(); ++i) {
    if (std::isnan(point[i])) point[i] = axes[i].ordered ? 0.5 : -1;
  }
  return {.place = std::move(point)};
}

inline std::vector<GaussianProcess::Sample> samples_at(const std::vector<Axis>& axes,
                                                       std::span<const Cube::Point> points) {
  std::vector<GaussianProcess::Sample> samples;
  for (const Cube::Point& point : points) samples.push_back(sample_at(axes, point));
  return samples;
}

}  // namespace waypost
