#include "state/resources.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/json.h"

namespace waypost {
namespace {

constexpr double kLargestAmount = 9e14;

double to_amount(std::int64_t units) { return static_cast<double>(units) / Resources::kUnit; }

}  // namespace

std::string describe_amount(const std::string& name, std::int64_t units) {
  if (name == "memory") return readable_bytes(to_amount(units)) + " of memory";
  return text("{:g} {}", to_amount(units), name);
}

Resources::Resources(const Value& amounts) {
  if (!amounts.is_map()) {
    refuse("Resources must be a dict such as {{'cpu': 2, 'gpu': 0.5}}, not {}.", preview(amounts));
  }
  for (const auto& [key, amount] : amounts.map()) {
    if (key != "custom_resources") {
      add(key, amount);
    } else if (!amount.is_null()) {
      for (const auto& [name, custom] : amount.map()) add(name, custom);
    }
  }
}

void Resources::add(const std::string& key, const Value& amount) {
  if (amount.is_null()) return;
  if (!amount.is_number() || std::isnan(amount.number()) || amount.number() < 0 ||
      amount.number() > kLargestAmount) {
    refuse("The amount of '{}' must be a number of at least 0, not {}.", key, preview(amount));
  }
  if (amount.number() == 0) return;
  std::string name = key;
  if (key == "cpu") name = "CPU";
  if (key == "gpu") name = "GPU";
  // Rounding down lets three thirds share one device.
  units_[name] =
      std::max<std::int64_t>(1, static_cast<std::int64_t>(amount.number() * kUnit + 1e-6));
}

Resources Resources::demand(const Value& amounts) {
  Resources demand(amounts);
  if (demand.units_.empty()) refuse("A trial must ask for some resource, such as {{'cpu': 0.5}}.");
  const std::int64_t gpu = demand.units("GPU");
  if (gpu > kUnit && gpu % kUnit != 0) {
    refuse("A trial can have part of one GPU or several whole ones, not {:g}.", to_amount(gpu));
  }
  return demand;
}

std::int64_t Resources::units(const std::string& name) const {
  const auto found = units_.find(name);
  return found != units_.end() ? found->second : 0;
}

std::size_t Resources::threads() const {
  return static_cast<std::size_t>(std::max<std::int64_t>(1, units("CPU") / kUnit));
}

Resources& Resources::operator+=(const Resources& other) {
  for (const auto& [name, units] : other.units_) {
    std::int64_t& own = units_[name];
    own += std::min(units, INT64_MAX - own);
  }
  return *this;
}

Value Resources::to_value() const {
  Value::Map amounts;
  for (const auto& [name, units] : units_) amounts.emplace_back(name, to_amount(units));
  return amounts;
}

}  // namespace waypost
