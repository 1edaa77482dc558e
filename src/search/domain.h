#pragma once

#include <cstdint>
#include <optional>

#include "base/random.h"
#include "base/value.h"

namespace waypost {

// A distribution over numbers, from the payload of a {"$sample": ...} tag.
class Domain {
 public:
  // Refuses bounds that nothing can be drawn from.
  explicit Domain(const Value& description);

  Value draw(Random& random) const;

 private:
  enum class Shape : std::uint8_t { kUniform, kLog, kNormal };

  void read_integer_bounds(const Value& description);
  void check_bounds_are_multiples() const;
  double draw_float(Random& random) const;
  std::int64_t draw_integer(Random& random) const;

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
