#pragma once

#include <span>

#include "state/resources.h"

namespace waypost {

// Whether two ranks of one trial may have their fractions on the same GPU, which NCCL refuses.
enum class Sharing : std::uint8_t { kAllowed, kNone };

// What one machine has, and has given out. A fraction of a GPU is always a part of a single device.
class NodeResources {
 public:
  explicit NodeResources(Resources capacity);

  const Resources& capacity() const { return capacity_; }
  std::int64_t used(const std::string& name) const;
  // Returns how many more ranks fit, if each needs `each`.
  std::size_t free_slots_for(const Resources& each, Sharing sharing = Sharing::kAllowed) const;
  // Returns how many more ranks fit, if each needs only `units` of that resource.
  std::size_t free_slots_in(const std::string& name, std::int64_t units) const;
  // Returns how many ranks would fit if nothing ran.
  std::size_t slots_for(const Resources& each, Sharing sharing = Sharing::kAllowed) const;
  // Takes the resources of some ranks, which must fit, and appends their devices to `gpus`.
  void acquire(const Resources& each, std::size_t ranks, Sharing sharing,
               std::vector<std::size_t>& gpus);
  void release(const Resources& each, std::span<const std::size_t> gpus);

 private:
  Resources capacity_;
  std::map<std::string, std::int64_t> used_;
  std::vector<std::int64_t> free_per_gpu_;
};

// The resources of this machine, or of a cluster's nodes, which come and go. It is not
// thread-safe, even for reading.
class ResourcePool {
 public:
  // Makes a cluster with no node yet.
  ResourcePool() = default;
  explicit ResourcePool(Resources machine);

  // The caller never uses an id twice.
  void add_node(std::size_t id, Resources capacity);
  // Grants on the removed node may still be released.
  void remove_node(std::size_t id);
  // Notes whether every node that will come has come.
  void settle(bool is_settled = true) { is_settled_ = is_settled; }
  // Stops waiting for a node that could hold this demand, until another node is added.
  void give_up_on(const Demand& demand) { given_up_on_.push_back(demand); }
  // Returns whether a node that could hold the demand may yet come.
  bool may_grow_for(const Demand& demand) const;
  // Caps the ranks of the trials that can do with fewer, while other jobs hold part of the cluster.
  void limit_ranks(std::size_t most) { most_ranks_ = most; }
  std::size_t most_ranks() const { return most_ranks_; }
  bool is_cluster() const { return is_cluster_; }
  // Notes that a batch system has granted these resources, so that nobody else can use them.
  void mark_granted() { is_granted_ = true; }
  bool is_granted() const { return is_granted_; }

  // Refuses a demand that would not fit even if nothing ran.
  void require_capacity(const Demand& demand) const;
  // Returns why the demand does not fit, or an empty string if it does.
  std::string why_not_now(const Demand& demand) const;
  // Returns how many such ranks would fit if nothing ran.
  std::size_t slots_for(const Resources& each, Sharing sharing = Sharing::kAllowed) const;
  // Returns how many GPUs such ranks would occupy if they filled every node.
  std::size_t gpus_filled_by(const Resources& each) const;
  const Resources& capacity() const { return capacity_; }
  // Lowers each amount to the most that any one node has of it.
  Resources clamp_to_largest_node(const Resources& each) const;

  bool fits(const Demand& demand) const;
  // The demand must fit. The ranks get as few nodes as they can, and a GPU each if the pool has
  // that many.
  Grant acquire(const Demand& demand);
  void release(const Grant& grant);

 private:
  void require_capacity_on_machine(const Demand& demand) const;
  Sharing sharing_for(const Demand& demand) const;

  std::map<std::size_t, NodeResources> nodes_;
  Resources capacity_;
  bool is_cluster_ = true;
  bool is_settled_ = false;
  bool is_granted_ = false;
  std::vector<Demand> given_up_on_;
  std::size_t most_ranks_ = SIZE_MAX;
  // This cache spares a full cluster a scan of every node after every report.
  mutable std::optional<Demand> known_not_to_fit_;
};

// Returns how many GPUs that many ranks occupy when they are packed.
std::size_t gpus_needed(const Resources& each, std::size_t ranks);

// Returns text such as "2 ranks of 4 CPU and 1 GPU".
std::string describe(const Demand& demand);

}  // namespace waypost
