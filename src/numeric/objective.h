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

// A metric's value in the order that all rankings use. Larger is better, and NaN and missing scores
// tie below -infinity. It is an immutable value.
class Score {
 public:
  Score() = default;
  Score(std::optional<double> value, Mode mode) {
    if (value && !std::isnan(*value)) signed_value_ = mode == Mode::kMax ? *value : -*value;
  }

  // Returns the value, negated under kMin. Returns nothing for NaN or a missing score.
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
