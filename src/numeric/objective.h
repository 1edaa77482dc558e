#pragma once

#include <cmath>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include "base/fail.h"
#include "base/value.h"

namespace waypost {

enum class Mode : std::uint8_t { kMax, kMin };

inline Mode parse_mode(std::string_view name) {
  if (name != "max" && name != "min") refuse("The mode must be 'max' or 'min', not '{}'.", name);
  return name == "max" ? Mode::kMax : Mode::kMin;
}

inline std::string_view mode_name(Mode mode) { return mode == Mode::kMax ? "max" : "min"; }
inline Mode opposite(Mode mode) { return mode == Mode::kMax ? Mode::kMin : Mode::kMax; }

// A metric's value in the order that all rankings use. Larger is better. NaN, either infinity and a
// missing value are no score, and tie below all others. It is an immutable value.
class Score {
 public:
  Score() = default;
  Score(std::optional<double> value, Mode mode) {
    if (value && std::isfinite(*value)) *this = allowing_infinite(*value, mode);
  }
  static Score allowing_infinite(double value, Mode mode) {
    Score score;
    if (!std::isnan(value)) score.signed_value_ = mode == Mode::kMax ? value : -value;
    return score;
  }

  // Returns the value, negated under kMin. Returns nothing if there is no score.
  std::optional<double> signed_value() const { return signed_value_; }
  auto operator<=>(const Score&) const = default;

 private:
  std::optional<double> signed_value_;
};

// A metric, and the direction in which it improves.
struct Objective {
  std::string metric;
  Mode mode = Mode::kMax;

  Score score(const Value& metrics) const {
    const Value* found = metrics.find_nested(metric);
    return {found != nullptr ? found->as_number() : std::nullopt, mode};
  }
};

}  // namespace waypost
