#include "control/resources.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/json.h"

namespace waypost {
namespace {

constexpr double kLargestAmount = 9e14;
constexpr std::int64_t kMaxGpus = 100'000;

double to_amount(std::int64_t units) { return static_cast<double>(units) / Resources::kUnit; }

std::string describe(const std::string& name, std::int64_t units) {
  if (name == "memory") return readable_bytes(to_amount(units)) + " of memory";
  return text("{:g} {}", to_amount(units), name);
}

}  // namespace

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

Value Resources::to_value() const {
  Value::Map amounts;
  for (const auto& [name, units] : units_) amounts.emplace_back(name, to_amount(units));
  return amounts;
}

ResourcePool::ResourcePool(Resources capacity) : capacity_(std::move(capacity)) {
  const std::int64_t gpus = capacity_.units("GPU") / Resources::kUnit;
  if (gpus > kMaxGpus || capacity_.units("GPU") % Resources::kUnit != 0) {
    refuse("num_gpus must be a whole number up to {}.", kMaxGpus);
  }
  free_per_gpu_.assign(static_cast<std::size_t>(gpus), Resources::kUnit);
}

void ResourcePool::require_room(const Demand& demand) const {
  for (const auto& [name, units] : demand.resources.all_units()) {
    if (units <= capacity_.units(name)) continue;
    std::string declaration = text("resources={{'{}': ...}}", name);
    if (name == "CPU" || name == "GPU")
      declaration = name == "CPU" ? "num_cpus=..." : "num_gpus=...";
    const std::string hint = capacity_.units(name) > 0 || name == "GPU"
                                 ? ""
                                 : did_you_mean(name, {"cpu", "gpu", "memory"});
    refuse(
        "The trial asks for {} and this machine offers {}, so it can never start.{} Ask for less "
        "in with_resources, or declare more with waypost.init({}).",
        describe(name, units), describe(name, capacity_.units(name)), hint, declaration);
  }
  if (const std::size_t slots = demand.ranks > 1 ? slots_for(demand.resources) : 1;
      slots < demand.ranks) {
    refuse(
        "The trial needs {} ranks of {}, and this machine holds {}, so rank {} can never start. "
        "Ask "
        "for fewer, give each less in with_resources, or declare more with waypost.init.",
        demand.ranks, to_json(demand.resources.to_value()), slots, slots);
  }
}

std::string ResourcePool::why_not_now(const Demand& demand) const {
  for (const auto& [name, units] : demand.resources.all_units()) {
    if (room_in(name, units) >= demand.ranks) continue;
    const auto used = used_.find(name);
    return text("needs {}, with {} of {} in use",
                describe(name, units * static_cast<std::int64_t>(demand.ranks)),
                describe(name, used != used_.end() ? used->second : 0),
                describe(name, capacity_.units(name)));
  }
  return {};
}

std::size_t ResourcePool::room_for(const Resources& each) const {
  std::size_t room = SIZE_MAX;
  for (const auto& [name, units] : each.all_units()) room = std::min(room, room_in(name, units));
  return room;
}

std::size_t ResourcePool::room_in(const std::string& name, std::int64_t units) const {
  if (name != "GPU") {
    const auto used = used_.find(name);
    const std::int64_t free = capacity_.units(name) - (used != used_.end() ? used->second : 0);
    return static_cast<std::size_t>(free / units);
  }
  const std::int64_t share = std::min(units, Resources::kUnit);
  std::int64_t shares = 0;
  for (const std::int64_t free : free_per_gpu_) shares += free / share;
  return static_cast<std::size_t>(shares / (units / share));
}

std::vector<std::size_t> ResourcePool::pick_gpus(std::int64_t units) const {
  if (units == 0) return {};
  const std::int64_t share = std::min(units, Resources::kUnit);
  const auto count = static_cast<std::size_t>(units / share);
  std::vector<std::size_t> picked;
  for (std::size_t gpu = 0; gpu < free_per_gpu_.size(); ++gpu) {
    if (free_per_gpu_[gpu] >= share) picked.push_back(gpu);
  }
  // The fullest first, which leaves whole devices for trials that need them.
  std::ranges::stable_sort(picked, {}, [this](std::size_t gpu) { return free_per_gpu_[gpu]; });
  picked.resize(count);
  return picked;
}

Grant ResourcePool::acquire(const Demand& demand) {
  Grant grant{demand};
  const std::int64_t gpu_units = demand.resources.units("GPU");
  for (std::size_t rank = 0; rank < demand.ranks; ++rank) {
    for (const auto& [name, units] : demand.resources.all_units()) used_[name] += units;
    for (const std::size_t gpu : pick_gpus(gpu_units)) {
      free_per_gpu_[gpu] -= std::min(gpu_units, Resources::kUnit);
      grant.gpus.push_back(gpu);
    }
  }
  return grant;
}

void ResourcePool::release(const Grant& grant) {
  for (const auto& [name, units] : grant.resources.all_units()) {
    used_[name] -= units * static_cast<std::int64_t>(grant.ranks);
  }
  const std::int64_t share = std::min(grant.resources.units("GPU"), Resources::kUnit);
  for (const std::size_t gpu : grant.gpus) free_per_gpu_[gpu] += share;
}

}  // namespace waypost
