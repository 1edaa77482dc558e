#include "search/axis.h"

#include <algorithm>
#include <cmath>

namespace waypost {
namespace {

// The length of the axis, in steps from level to level.
double extent_of(const Axis& axis) { return axis.levels - (axis.rounded ? 1 : 0); }

double shift_of(const Axis& axis) { return axis.rounded ? 0.5 : 0; }

double place_after(const Axis& axis, double steps) {
  const double extent = extent_of(axis);
  steps = std::clamp(steps, 0.0, extent);
  if (axis.growth == 0) return steps / extent;
  return std::log1p(steps * axis.growth) / std::log1p(extent * axis.growth);
}

}  // namespace

Axis Axis::of_options(std::size_t count, bool ordered) {
  return {.levels = static_cast<double>(count), .ordered = ordered};
}

double Axis::level_at(double place) const {
  const double extent = extent_of(*this);
  const double steps =
      growth == 0 ? place * extent : std::expm1(place * std::log1p(extent * growth)) / growth;
  return std::clamp(std::floor(steps + shift_of(*this)), 0.0, levels - 1);
}

double Axis::middle_of(double level) const {
  if (levels == 1) return 0.5;
  const double start = level - shift_of(*this);
  return (place_after(*this, start) + place_after(*this, start + 1)) / 2;
}

}  // namespace waypost
