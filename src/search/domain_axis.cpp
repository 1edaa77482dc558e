// Converts between a Domain's values and the coordinates of its Axis.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "search/domain.h"

namespace waypost {
namespace {

// A rounded float with more levels than this gets a continuous axis, because its cells would be too
// narrow to tell apart.
constexpr double kMaxFloatLevels = 0x1p40;

double normal_cdf(double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; }

// Uses Newton's method on the logarithm of the CDF, which is concave, so the iterates converge from
// one side.
double normal_quantile(double coordinate) {
  const double tail = std::max(std::min(coordinate, 1 - coordinate), 0x1p-53);
  double z = -std::sqrt(-2 * std::log(2 * tail));
  for (int i = 0; i < 6; ++i) {
    const double cdf = normal_cdf(z);
    const double density = std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi);
    z -= std::log(cdf / tail) * cdf / density;
  }
  return coordinate < 0.5 ? z : -z;
}

// The operands are halved first, because upper - lower may overflow.
double fraction_of_range(double value, double lower, double upper) {
  const double width = upper / 2 - lower / 2;
  return width > 0 ? (value / 2 - lower / 2) / width : 0.5;
}

std::uint64_t distance(std::int64_t from, std::int64_t to) {
  return static_cast<std::uint64_t>(to) - static_cast<std::uint64_t>(from);
}

}  // namespace

std::uint64_t Domain::last_integer_level() const {
  const std::uint64_t span = distance(integer_lower_, integer_upper_);
  return integer_step_ == 1 ? span - 1 : span / static_cast<std::uint64_t>(integer_step_);
}

Axis Domain::axis() const {
  const bool log = shape_ == Shape::kLog;
  if (integer_) {
    return {.levels = static_cast<double>(last_integer_level()) + 1,
            .rounded = log && integer_step_ != 1,
            .relative_step =
                log ? static_cast<double>(integer_step_) / static_cast<double>(integer_lower_) : 0};
  }
  if (shape_ == Shape::kNormal) return {};
  if (lower_ == upper_) return {.levels = 1};
  const double levels = step_ ? std::round((upper_ - lower_) / *step_) + 1 : INFINITY;
  if (levels > kMaxFloatLevels) return {};
  return {.levels = levels, .rounded = true, .relative_step = log ? *step_ / lower_ : 0};
}

Value Domain::at(double coordinate) const {
  if (shape_ == Shape::kNormal) return rounded(mean_ + sd_ * normal_quantile(coordinate));
  const Axis cells = axis();
  if (!cells.is_discrete()) return rounded(bounded_float_at(coordinate));
  const double level = cells.level_at(coordinate);
  if (!integer_) return rounded(lower_ + level * step_.value_or(0));
  const std::uint64_t last = last_integer_level();
  return integer_at_level(level >= static_cast<double>(last) ? last
                                                             : static_cast<std::uint64_t>(level));
}

std::int64_t Domain::integer_at_level(std::uint64_t level) const {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(integer_lower_) +
                                   level * static_cast<std::uint64_t>(integer_step_));
}

double Domain::level_of(const Value& number) const {
  if (!integer_) return (number.number() - lower_) / step_.value_or(1);
  // Integers are subtracted before they are converted, because doubles near 2**63 are not exact.
  const double above = number.is_integer() && number.integer() >= integer_lower_
                           ? static_cast<double>(distance(integer_lower_, number.integer()))
                           : number.number() - static_cast<double>(integer_lower_);
  return above / static_cast<double>(integer_step_);
}

std::optional<double> Domain::coordinate_of(const Value& value) const {
  if (!value.is_number() || !std::isfinite(value.number())) return std::nullopt;
  if (shape_ == Shape::kNormal) return normal_cdf((value.number() - mean_) / sd_);
  if (const Axis cells = axis(); cells.is_discrete()) {
    return cells.middle_of(std::clamp(std::round(level_of(value)), 0.0, cells.levels - 1));
  }
  const double number = std::clamp(value.number(), lower_, upper_);
  return shape_ == Shape::kLog
             ? fraction_of_range(std::log(number), std::log(lower_), std::log(upper_))
             : fraction_of_range(number, lower_, upper_);
}

bool Domain::contains(const Value& value) const {
  if (integer_) {
    return value.is_integer() && value.integer() >= integer_lower_ &&
           level_of(value) <= static_cast<double>(last_integer_level());
  }
  return value.is_float() &&
         (shape_ == Shape::kNormal || (value.number() >= lower_ && value.number() <= upper_));
}

}  // namespace waypost
