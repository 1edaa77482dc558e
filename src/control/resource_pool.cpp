#include "control/resource_pool.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/json.h"

namespace waypost {
namespace {

constexpr std::int64_t kMaxGpus = 100'000;

std::int64_t gpu_share(const Resources& each) {
  return std::min(each.units("GPU"), Resources::kUnit);
}

}  // namespace

std::size_t gpus_needed(const Resources& each, std::size_t ranks) {
  const std::int64_t units = each.units("GPU");
  if (!each.shares_gpu()) return ranks * static_cast<std::size_t>(units / Resources::kUnit);
  const auto per_gpu = static_cast<std::size_t>(Resources::kUnit / units);
  return (ranks + per_gpu - 1) / per_gpu;
}

std::string describe(const Demand& demand) {
  std::vector<std::string> amounts;
  for (const auto& [name, units] : demand.resources.all_units()) {
    amounts.push_back(describe_amount(name, units));
  }
  return (demand.ranks > 1 ? text("{} ranks of ", demand.ranks) : "") + join(amounts, " and ");
}

NodeResources::NodeResources(Resources capacity) : capacity_(std::move(capacity)) {
  const std::int64_t gpus = capacity_.units("GPU") / Resources::kUnit;
  if (gpus > kMaxGpus || capacity_.units("GPU") % Resources::kUnit != 0) {
    refuse("num_gpus must be a whole number up to {}.", kMaxGpus);
  }
  free_per_gpu_.assign(static_cast<std::size_t>(gpus), Resources::kUnit);
}

std::int64_t NodeResources::used(const std::string& name) const {
  const auto found = used_.find(name);
  return found != used_.end() ? found->second : 0;
}

std::size_t NodeResources::free_slots_for(const Resources& each, Sharing sharing) const {
  std::size_t slots = SIZE_MAX;
  if (sharing == Sharing::kNone && each.shares_gpu()) {
    slots = static_cast<std::size_t>(std::ranges::count_if(
        free_per_gpu_, [share = gpu_share(each)](std::int64_t free) { return free >= share; }));
  }
  for (const auto& [name, units] : each.all_units())
    slots = std::min(slots, free_slots_in(name, units));
  return slots;
}

std::size_t NodeResources::free_slots_in(const std::string& name, std::int64_t units) const {
  if (name != "GPU") return static_cast<std::size_t>((capacity_.units(name) - used(name)) / units);
  const std::int64_t share = std::min(units, Resources::kUnit);
  std::int64_t shares = 0;
  for (const std::int64_t free : free_per_gpu_) shares += free / share;
  return static_cast<std::size_t>(shares / (units / share));
}

std::size_t NodeResources::slots_for(const Resources& each, Sharing sharing) const {
  return NodeResources(capacity_).free_slots_for(each, sharing);
}

void NodeResources::acquire(const Resources& each, std::size_t ranks, Sharing sharing,
                            std::vector<std::size_t>& gpus) {
  for (const auto& [name, units] : each.all_units()) {
    used_[name] += units * static_cast<std::int64_t>(ranks);
  }
  const std::int64_t share = gpu_share(each);
  if (share == 0) return;
  std::vector<std::size_t> order(free_per_gpu_.size());
  std::iota(order.begin(), order.end(), 0);
  // The fullest first, which leaves whole devices for trials that need them.
  std::ranges::stable_sort(order, {}, [this](std::size_t gpu) { return free_per_gpu_[gpu]; });
  const std::size_t end = gpus.size() + ranks * static_cast<std::size_t>(each.units("GPU") / share);
  for (const std::size_t gpu : order) {
    while (gpus.size() < end && free_per_gpu_[gpu] >= share) {
      free_per_gpu_[gpu] -= share;
      gpus.push_back(gpu);
      if (sharing == Sharing::kNone) break;
    }
  }
}

void NodeResources::release(const Resources& each, std::span<const std::size_t> gpus) {
  for (const auto& [name, units] : each.all_units()) used_[name] -= units;
  for (const std::size_t gpu : gpus) free_per_gpu_[gpu] += gpu_share(each);
}

ResourcePool::ResourcePool(Resources machine) : is_cluster_(false), is_settled_(true) {
  add_node(0, std::move(machine));
}

void ResourcePool::add_node(std::size_t id, Resources capacity) {
  capacity_ += nodes_.try_emplace(id, std::move(capacity)).first->second.capacity();
  given_up_on_.clear();
  known_not_to_fit_.reset();
}

void ResourcePool::remove_node(std::size_t id) {
  nodes_.erase(id);
  capacity_ = {};
  for (const auto& [other, node] : nodes_) capacity_ += node.capacity();
  known_not_to_fit_.reset();  // With fewer GPUs, ranks may have to share them.
}

bool ResourcePool::may_grow_for(const Demand& demand) const {
  return !is_settled_ && std::ranges::find(given_up_on_, demand) == given_up_on_.end();
}

Resources ResourcePool::clamp_to_largest_node(const Resources& each) const {
  Value amounts = each.to_value();
  for (auto& [name, amount] : amounts.map()) {
    std::int64_t most = 0;
    for (const auto& [id, node] : nodes_) most = std::max(most, node.capacity().units(name));
    if (most > 0 && most < each.units(name)) amount = static_cast<double>(most) / Resources::kUnit;
  }
  return Resources(amounts);
}

void ResourcePool::require_capacity(const Demand& demand) const {
  if (!is_cluster_) {
    require_capacity_on_machine(demand);
  } else if (slots_for(demand.resources) < demand.ranks) {
    refuse("The trial needs {}, and the cluster's {} node(s) have no room for that. Ask for less.",
           describe(demand), nodes_.size());
  }
}

void ResourcePool::require_capacity_on_machine(const Demand& demand) const {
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
        "in with_resources, or {}.",
        describe_amount(name, units), describe_amount(name, capacity_.units(name)), hint,
        is_granted_ && name == "GPU" ? "request more GPUs for the job"
                                     : text("declare more with waypost.init({})", declaration));
  }
  if (const std::size_t slots = demand.ranks > 1 ? slots_for(demand.resources) : 1;
      slots < demand.ranks) {
    refuse(
        "The trial needs {} ranks of {}, and this machine holds {}, so rank {} can never start. "
        "Ask for fewer, give each less in with_resources, or declare more with waypost.init.",
        demand.ranks, to_json(demand.resources.to_value()), slots, slots);
  }
}

std::string ResourcePool::why_not_now(const Demand& demand) const {
  if (fits(demand)) return {};
  if (is_cluster_) {
    return text("needs {}, and {} node(s) have no room for that", describe(demand), nodes_.size());
  }
  const NodeResources& machine = nodes_.begin()->second;
  for (const auto& [name, units] : demand.resources.all_units()) {
    if (machine.free_slots_in(name, units) >= demand.ranks) continue;
    return text("needs {}, with {} of {} in use",
                describe_amount(name, units * static_cast<std::int64_t>(demand.ranks)),
                describe_amount(name, machine.used(name)),
                describe_amount(name, capacity_.units(name)));
  }
  return text("needs {}, each on a GPU of its own", describe(demand));
}

std::size_t ResourcePool::slots_for(const Resources& each, Sharing sharing) const {
  if (each.all_units().empty()) return SIZE_MAX;
  std::size_t slots = 0;
  for (const auto& [id, node] : nodes_) slots += node.slots_for(each, sharing);
  return slots;
}

std::size_t ResourcePool::gpus_filled_by(const Resources& each) const {
  std::size_t gpus = 0;
  for (const auto& [id, node] : nodes_) gpus += gpus_needed(each, node.slots_for(each));
  return gpus;
}

// With too few GPUs the ranks share them, which the gloo backend accepts.
Sharing ResourcePool::sharing_for(const Demand& demand) const {
  const bool spreads = demand.ranks > 1 && demand.resources.shares_gpu() &&
                       slots_for(demand.resources, Sharing::kNone) >= demand.ranks;
  return spreads ? Sharing::kNone : Sharing::kAllowed;
}

bool ResourcePool::fits(const Demand& demand) const {
  if (demand.ranks == 0 || demand.resources.all_units().empty()) return true;
  if (known_not_to_fit_ == demand) return false;
  const Sharing sharing = sharing_for(demand);
  std::size_t slots = 0;
  for (const auto& [id, node] : nodes_) {
    slots += node.free_slots_for(demand.resources, sharing);
    if (slots >= demand.ranks) return true;
  }
  known_not_to_fit_ = demand;
  return false;
}

Grant ResourcePool::acquire(const Demand& demand) {
  Grant grant{demand};
  const Sharing sharing = sharing_for(demand);
  while (grant.nodes.size() < demand.ranks) {
    // The first node that holds all the rest, or else the one that holds most.
    const std::size_t rest = demand.ranks - grant.nodes.size();
    auto chosen = nodes_.end();
    std::size_t taken = 0;
    for (auto each = nodes_.begin(); each != nodes_.end() && taken < rest; ++each) {
      const std::size_t slots =
          std::min(rest, each->second.free_slots_for(demand.resources, sharing));
      if (slots > taken && std::ranges::count(grant.nodes, each->first) == 0) {
        std::tie(chosen, taken) = std::pair(each, slots);
      }
    }
    if (taken == 0) refuse("There is no room for {}.", describe(demand));
    chosen->second.acquire(demand.resources, taken, sharing, grant.gpus);
    grant.nodes.insert(grant.nodes.end(), taken, chosen->first);
  }
  return grant;
}

void ResourcePool::release(const Grant& grant) {
  known_not_to_fit_.reset();
  for (std::size_t rank = 0; rank < grant.ranks; ++rank) {
    const std::size_t each = grant.gpus.size() / grant.ranks;
    if (const auto node = nodes_.find(grant.nodes[rank]); node != nodes_.end()) {
      node->second.release(grant.resources, std::span(grant.gpus).subspan(rank * each, each));
    }
  }
}

}  // namespace waypost
