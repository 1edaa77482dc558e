#include "schedule/pbt.h"

#include <algorithm>

#include "base/paths.h"
#include "schedule/options.h"
#include "search/domain.h"

namespace waypost {
namespace {

constexpr double kLargestInteger = 9e18;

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

// A value that came from param_space may be an integer where the domain has floats, or the reverse.
bool is_within(const Domain& domain, const Value& number) {
  return domain.contains(number) || domain.contains(number.number()) ||
         (std::abs(number.number()) < kLargestInteger &&
          domain.contains(std::llround(number.number())));
}

// Returns the nearest value that the domain could draw.
Value nearest_in(const Domain& domain, const Value& number) {
  if (domain.contains(number) && !domain.axis().is_discrete()) return number;
  return domain.at(domain.coordinate_of(number).value_or(0.5));
}

bool has_left_range(const Value& rule, const Value& value) {
  if (!value.is_number()) return false;
  if (rule.tag() == "$sample") return !is_within(Domain(rule.payload()), value);
  return rule.tag() == "$choice" &&
         std::ranges::none_of(rule.payload().list(),
                              [&](const Value& each) { return is_same_option(each, value); });
}

void list_out_of_range(const Value& config, const Value& mutations, const std::string& parent,
                       std::vector<Warning>& warnings) {
  if (!config.is_map()) return;
  for (const auto& [key, rule] : mutations.map()) {
    const std::string path = join_path(parent, key);
    if (rule.is_map() && rule.tag().empty()) {
      list_out_of_range(config[key], rule, path, warnings);
    } else if (has_left_range(rule, config[key])) {
      warnings.push_back(
          {"range", path,
           text("PBT has changed '{}' to {}, which hyperparam_mutations could never draw. To keep "
                "values inside their ranges, give PBT keep_in_range=True in a new search.",
                path, preview(config[key]))});
    }
  }
}

}  // namespace

Pbt::Pbt(const Value& description, Objective objective, const Random& random)
    : Population(description, std::move(objective), random),
      mutations_(description.at("hyperparam_mutations")),
      resample_probability_(option_within(description, "resample_probability", 0, 1)),
      keep_in_range_(description["keep_in_range"].is_true()) {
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

std::vector<Warning> Pbt::out_of_range(const Value& config) const {
  std::vector<Warning> warnings;
  list_out_of_range(config, mutations_, "", warnings);
  return warnings;
}

// The result is not clamped to the sampler's range, so a search can leave a range that was too
// narrow.
Value Pbt::scaled(const Value& value, Random& random) const {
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
    if (rule.is_list() || (keep_in_range_ && rule.tag() == "$choice")) {
      const Value::List& options = (rule.is_list() ? rule : rule.payload()).list();
      value = resample ? random_option(options, random) : random_neighbour(options, value, random);
    } else if (rule.tag().empty()) {
      mutate(value, rule, path, random, redraw);
    } else if (!resample && value.is_number() && !keep_in_range_) {
      value = scaled(value, random);
    } else if (rule.tag() == "$sample") {
      const Domain domain(rule.payload());
      value = resample || !value.is_number() ? domain.draw(random)
                                             : nearest_in(domain, scaled(value.number(), random));
    } else if (rule.tag() == "$choice") {
      value = random_option(rule.payload().list(), random);
    } else {
      redraw.emplace_back(path);
    }
    config.set(key, std::move(value));
  }
}

}  // namespace waypost
