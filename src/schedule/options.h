#pragma once

#include <cmath>

#include "base/fail.h"
#include "base/json.h"

// A scheduler's numeric options, checked.
namespace waypost {

inline double option_above(const Value& description, std::string_view name, double floor) {
  const Value& value = description.at(name);
  if (!value.is_number() || !std::isfinite(value.number()) || value.number() <= floor) {
    refuse("The scheduler's {} must be a number above {}, not {}.", name, floor, preview(value));
  }
  return value.number();
}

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
