#pragma once

#include <cstdint>
#include <optional>

#include "base/random.h"
#include "base/value.h"
#include "search/axis.h"

namespace waypost {

// A distribution over numbers, parsed from the payload of a {"$sample": ...} tag. It is an
// immutable value.
class Domain {
 public:
  // Throws kInvalid for bounds that nothing can be drawn from.
  explicit Domain(const Value& description);

  Value draw(Random& random) const;

  bool is_logarithmic() const { return shape_ == Shape::kLog; }
  bool is_bounded() const { return shape_ != Shape::kNormal; }

  Axis axis() const;
  // Returns the value at a coordinate of axis(). This is the distribution's quantile function.
  Value at(double coordinate) const;
  // Inverts at(). A number outside the range maps to the nearer end. Returns nothing for a value
  // that is not a finite number.
  std::optional<double> coordinate_of(const Value& value) const;
  // Returns whether the value has the type of a draw and lies in the range.
  bool contains(const Value& value) const;

 private:
  enum class Shape : std::uint8_t { kUniform, kLog, kNormal };

  void read_integer_bounds(const Value& description);
  void check_bounds_are_multiples() const;
  double draw_float(Random& random) const;
  std::int64_t draw_integer(Random& random) const;
  double bounded_float_at(double coordinate) const;
  double rounded(double value) const;
  // Returns the number of steps from the lowest integer to the highest.
  std::uint64_t last_integer_level() const;
  std::int64_t integer_at_level(std::uint64_t level) const;
  double level_of(const Value& number) const;

  Shape shape_ = Shape::kUniform;
  bool integer_ = false;
  double lower_ = 0;  // A normal distribution has no bounds, and uses mean_ and sd_.
  double upper_ = 0;
  double mean_ = 0;
  double sd_ = 0;
  std::optional<double> step_;  // The `q` to whose multiples values are rounded.
  std::int64_t integer_lower_ = 0;
  std::int64_t integer_upper_ = 0;
  std::int64_t integer_step_ = 1;
};

}  // namespace waypost
