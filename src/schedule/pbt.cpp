#include "schedule/pbt.h"

#include <algorithm>

#include "schedule/options.h"
#include "search/domain.h"

namespace waypost {
namespace {

bool is_same_option(const Value& a, const Value& b) {
  return a.is_number() && b.is_number() ? a.number() == b.number() : a == b;
}

const Value& random_option(const Value::List& options, Random& random) {
  return options[random.below(options.size())];
}

// A step past an end of the list keeps the value. A value that the list lacks is drawn again.
const Value& random_neighbour(const Value::List& options, const Value& value, Random& random) {
  const auto found =
      std::ranges::find_if(options, [&](const Value& each) { return is_same_option(each, value); });
  if (found == options.end()) return random_option(options, random);
  if (random.below(2) == 0) return found == options.begin() ? *found : *std::prev(found);
  return std::next(found) == options.end() ? *found : *std::next(found);
}

}  // namespace

Pbt::Pbt(const Value& description, Objective objective, const Random& random)
    : Population(description, std::move(objective), random),
      mutations_(description.at("hyperparam_mutations")),
      resample_probability_(option_within(description, "resample_probability", 0, 1)) {
  for (const Value& factor : description.at("perturbation_factors").list()) {
    factors_.push_back(factor.number());
  }
  if (factors_.size() != 2 || !std::isfinite(factors_[0] * factors_[1])) {
    refuse("perturbation_factors must be two numbers, such as (1.2, 0.8).");
  }
}

Value Pbt::explore(std::size_t /*trial*/, const Value& config, Random& random,
                   Value::List& redraw) const {
  Value explored = config;
  mutate(explored, mutations_, {}, random, redraw);
  return explored;
}

// The result is not clamped to the sampler's range, so a search can leave a range that was too
// narrow.
Value Pbt::scaled(const Value& value, Random& random) const {
  constexpr double kLargestInteger = 9e18;
  const double product = value.number() * factors_[random.below(2)];
  if (!value.is_integer()) return product;
  return static_cast<std::int64_t>(std::clamp(product, -kLargestInteger, kLargestInteger));
}

void Pbt::mutate(Value& config, const Value& mutations, Value::List path, Random& random,
                 Value::List& redraw) const {
  if (!config.is_map()) config = Value::Map();
  path.emplace_back();
  for (const auto& [key, rule] : mutations.map()) {
    path.back() = key;
    Value value = config[key];
    const bool resample = random.unit() < resample_probability_;
    if (rule.is_list()) {
      value = resample ? random_option(rule.list(), random)
                       : random_neighbour(rule.list(), value, random);
    } else if (rule.tag().empty()) {
      mutate(value, rule, path, random, redraw);
    } else if (!resample && value.is_number()) {
      value = scaled(value, random);
    } else if (rule.tag() == "$sample") {
      value = Domain(rule.payload()).draw(random);
    } else if (rule.tag() == "$choice") {
      value = random_option(rule.payload().list(), random);
    } else {
      redraw.emplace_back(path);
    }
    config.set(key, std::move(value));
  }
}

}  // namespace waypost
