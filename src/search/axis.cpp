#include "search/axis.h"

#include <algorithm>
#include <cmath>

namespace waypost {
namespace {

// Returns the length of the axis, measured in steps between levels.
double extent_of(const Axis& axis) { return axis.levels - (axis.rounded ? 1 : 0); }

double shift_of(const Axis& axis) { return axis.rounded ? 0.5 : 0; }

double coordinate_after(const Axis& axis, double steps) {
  const double extent = extent_of(axis);
  steps = std::clamp(steps, 0.0, extent);
  if (axis.relative_step == 0) return steps / extent;
  return std::log1p(steps * axis.relative_step) / std::log1p(extent * axis.relative_step);
}

}  // namespace

Axis Axis::categorical(std::size_t options) {
  return {.levels = static_cast<double>(options), .ordered = false};
}

Axis Axis::ordinal(std::size_t options) {
  return {.levels = static_cast<double>(options), .ordered = true};
}

double Axis::level_at(double coordinate) const {
  const double extent = extent_of(*this);
  const double steps =
      relative_step == 0
          ? coordinate * extent
          : std::expm1(coordinate * std::log1p(extent * relative_step)) / relative_step;
  return std::clamp(std::floor(steps + shift_of(*this)), 0.0, levels - 1);
}

double Axis::middle_of(double level) const {
  if (levels == 1) return 0.5;
  const double start = level - shift_of(*this);
  return (coordinate_after(*this, start) + coordinate_after(*this, start + 1)) / 2;
}

}  // namespace waypost
