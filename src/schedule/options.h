#pragma once

#include <cmath>

#include "base/fail.h"
#include "base/json.h"

namespace waypost {

// Returns a scheduler's option. Throws kInvalid unless it is a finite number above `lower`.
inline double option_above(const Value& description, std::string_view name, double lower) {
  const Value& value = description.at(name);
  if (!value.is_number() || !std::isfinite(value.number()) || value.number() <= lower) {
    refuse("The scheduler's {} must be a number above {}, not {}.", name, lower, preview(value));
  }
  return value.number();
}

// Returns a scheduler's option. Throws kInvalid unless it is a number from `lower` to `upper`.
inline double option_within(const Value& description, std::string_view name, double lower,
                            double upper = INFINITY) {
  const Value& value = description.at(name);
  if (!value.is_number() || !(value.number() >= lower && value.number() <= upper)) {
    refuse("The scheduler's {} must be a number {}, not {}.", name,
           std::isinf(upper) ? text("of at least {}", lower) : text("from {} to {}", lower, upper),
           preview(value));
  }
  return value.number();
}

}  // namespace waypost
