#include "search/domain.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/fail.h"
#include "base/json.h"

namespace waypost {
namespace {

// Integers within this limit can be rounded to a multiple of q without overflow.
constexpr std::int64_t kIntegerLimit = std::uint64_t{1} << 62U;

double finite_field(const Value& description, std::string_view field) {
  const Value& value = description.at(field);
  if (!value.is_number() || !std::isfinite(value.number())) {
    refuse("{} must be a finite number, not {}.", field, preview(value));
  }
  return value.number();
}

std::int64_t integer_field(const Value& description, std::string_view field) {
  const Value& value = description.at(field);
  if (value.is_integer()) return value.integer();
  const double number = finite_field(description, field);
  if (number != std::floor(number) || std::abs(number) > static_cast<double>(kIntegerLimit)) {
    refuse("{} must be a whole number, not {}.", field, preview(value));
  }
  return static_cast<std::int64_t>(number);
}

std::int64_t floor_divide(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

// Rounds to 15 digits, so that 3 * 0.1 becomes 0.3 rather than 0.30000000000000004.
double without_binary_noise(double number) {
  std::array<char, 32> digits{};
  const auto end =
      std::to_chars(digits.begin(), digits.end(), number, std::chars_format::general, 15);
  std::from_chars(digits.begin(), end.ptr, number);
  return number + 0.0;  // Turns -0.0 into 0.0.
}

}  // namespace

Domain::Domain(const Value& description) {
  const std::string& kind = description.at("kind").string();
  integer_ = kind == "randint" || kind == "lograndint";
  if (kind == "loguniform" || kind == "lograndint") {
    shape_ = Shape::kLog;
  } else if (kind == "randn") {
    shape_ = Shape::kNormal;
  } else if (kind != "uniform" && kind != "randint") {
    refuse("There is no distribution called '{}'.", kind);
  }
  if (!description["q"].is_null()) {
    step_ = finite_field(description, "q");
    if (*step_ <= 0) refuse("q must be positive, not {}.", *step_);
  }
  if (shape_ == Shape::kNormal) {
    mean_ = finite_field(description, "mean");
    sd_ = finite_field(description, "sd");
    if (sd_ <= 0) refuse("sd must be positive, not {}.", sd_);
    return;
  }
  lower_ = finite_field(description, "lower");
  upper_ = finite_field(description, "upper");
  if (lower_ > upper_) refuse("lower ({}) is above upper ({}). Swap them.", lower_, upper_);
  if (shape_ == Shape::kLog && lower_ <= 0) {
    refuse("A log scale needs positive bounds, and lower is {}.", lower_);
  }
  if (integer_) {
    read_integer_bounds(description);
  } else {
    check_bounds_are_multiples();
  }
}

void Domain::read_integer_bounds(const Value& description) {
  integer_lower_ = integer_field(description, "lower");
  integer_upper_ = integer_field(description, "upper");
  integer_step_ = step_ ? integer_field(description, "q") : 1;
  if (integer_step_ == 1) {
    if (integer_lower_ < integer_upper_) return;
    refuse("upper is excluded, so it must be above lower ({}).", integer_lower_);
  }
  if (integer_lower_ <= -kIntegerLimit ||
      std::max(integer_upper_, integer_step_) >= kIntegerLimit) {
    refuse("With q, the bounds must be within 2**62 of zero.");
  }
  integer_lower_ = -floor_divide(-integer_lower_, integer_step_) * integer_step_;
  integer_upper_ = floor_divide(integer_upper_, integer_step_) * integer_step_;
  if (integer_lower_ > integer_upper_) {
    refuse("No multiple of q ({}) lies between {} and {}.", integer_step_, lower_, upper_);
  }
}

void Domain::check_bounds_are_multiples() const {
  if (!step_) return;
  for (const double bound : {lower_, upper_}) {
    const double multiple = bound / *step_;
    if (std::abs(multiple - std::round(multiple)) > 1e-9 * std::abs(multiple)) {
      refuse("The bound {} is not a multiple of q ({}).", bound, *step_);
    }
  }
}

Value Domain::draw(Random& random) const {
  return integer_ ? Value(draw_integer(random)) : Value(draw_float(random));
}

double Domain::draw_float(Random& random) const {
  return rounded(shape_ == Shape::kNormal ? mean_ + sd_ * random.normal()
                                          : bounded_float_at(random.unit()));
}

double Domain::bounded_float_at(double coordinate) const {
  const double value = shape_ == Shape::kLog
                           ? std::exp(std::lerp(std::log(lower_), std::log(upper_), coordinate))
                           : std::lerp(lower_, upper_, coordinate);
  return std::clamp(value, lower_, std::nextafter(upper_, lower_));
}

double Domain::rounded(double value) const {
  if (!step_) return value;
  value = without_binary_noise(std::nearbyint(value / *step_) * *step_);
  return shape_ == Shape::kNormal ? value : std::clamp(value, lower_, upper_);
}

std::int64_t Domain::draw_integer(Random& random) const {
  if (integer_lower_ == integer_upper_) return integer_lower_;
  if (shape_ != Shape::kLog) return integer_at_level(random.below(last_integer_level() + 1));
  if (integer_step_ != 1) return at(random.unit()).integer();
  const auto log = [](std::int64_t bound) { return std::log(static_cast<double>(bound)); };
  const double drawn = std::exp(std::lerp(log(integer_lower_), log(integer_upper_), random.unit()));
  return drawn >= static_cast<double>(integer_upper_)
             ? integer_upper_ - 1
             : std::max(integer_lower_, static_cast<std::int64_t>(drawn));
}

}  // namespace waypost
