#pragma once

#include <cstdint>
#include <optional>

#include "base/random.h"
#include "base/value.h"
#include "search/axis.h"

namespace waypost {

// A distribution over numbers, from the payload of a {"$sample": ...} tag.
class Domain {
 public:
  // Refuses bounds that nothing can be drawn from.
  explicit Domain(const Value& description);

  Value draw(Random& random) const;

  Axis axis() const;
  // The value at a place of that axis: the distribution's quantile.
  Value at(double place) const;
  // Its inverse. A number outside the range lies at the nearer end; other values lie nowhere.
  std::optional<double> place_of(const Value& value) const;
  // Whether the value has the type of its draws, and lies in their range.
  bool contains(const Value& value) const;

 private:
  enum class Shape : std::uint8_t { kUniform, kLog, kNormal };

  void read_integer_bounds(const Value& description);
  void check_bounds_are_multiples() const;
  double draw_float(Random& random) const;
  std::int64_t draw_integer(Random& random) const;
  double bounded_float_at(double place) const;
  double rounded(double value) const;
  // How many of the integer steps lie between the lowest value and the highest.
  std::uint64_t last_integer_level() const;
  double level_of(const Value& number) const;

  Shape shape_ = Shape::kUniform;
  bool integer_ = false;
  double lower_ = 0;  // The mean, for a normal.
  double upper_ = 0;  // Its standard deviation.
  std::optional<double> step_;
  std::int64_t integer_lower_ = 0;
  std::int64_t integer_upper_ = 0;
  std::int64_t integer_step_ = 1;
};

}  // namespace waypost
