#pragma once

#include <span>

#include "state/resources.h"

namespace waypost {

// What one machine has, and has given out. A fraction of a GPU is always a part of a single device.
class NodeResources {
 public:
  explicit NodeResources(Resources capacity);

  const Resources& capacity() const { return capacity_; }
  std::int64_t used(const std::string& name) const;
  // In ranks, here and in the next two.
  std::size_t free_slots_for(const Resources& each) const;
  std::size_t free_slots_in(const std::string& name, std::int64_t units) const;
  std::size_t slots_for(const Resources& each) const;
  // Adds the rank's devices to `gpus`.
  void acquire(const Resources& each, std::vector<std::size_t>& gpus);
  void release(const Resources& each, std::span<const std::size_t> gpus);

 private:
  Resources capacity_;
  std::map<std::string, std::int64_t> used_;
  std::vector<std::int64_t> free_per_gpu_;
};

// The resources of this machine, or of a cluster's nodes, which come and go.
class ResourcePool {
 public:
  // A cluster, with no node yet.
  ResourcePool() = default;
  explicit ResourcePool(Resources machine);

  // An id is never used twice.
  void add_node(std::size_t id, Resources capacity);
  // What it has granted may still be released.
  void remove_node(std::size_t id);
  // No more nodes will come.
  void settle() { is_settled_ = true; }
  // None has come for this demand, and it is waited for no longer.
  void give_up_on(const Demand& demand) { hopeless_.push_back(demand); }
  bool may_grow_for(const Demand& demand) const;
  // For when others hold part of the cluster. It binds only trials that can do with fewer.
  void limit_ranks(std::size_t most) { most_ranks_ = most; }
  std::size_t most_ranks() const { return most_ranks_; }
  bool is_cluster() const { return is_cluster_; }

  // Refuses a demand that would not fit even if nothing ran.
  void require_capacity(const Demand& demand) const;
  // Empty if it fits.
  std::string why_not_now(const Demand& demand) const;
  // How many such ranks there is room for if nothing runs.
  std::size_t slots_for(const Resources& each) const;
  const Resources& capacity() const { return capacity_; }
  // With no more of anything than the node with the most of it has.
  Resources cut_to_a_node(const Resources& each) const;

  bool fits(const Demand& demand) const;
  // It must fit. The ranks get as few nodes as they can.
  Grant acquire(const Demand& demand);
  void release(const Grant& grant);

 private:
  void require_capacity_on_machine(const Demand& demand) const;

  std::map<std::size_t, NodeResources> nodes_;
  Resources capacity_;
  bool is_cluster_ = true;
  bool is_settled_ = false;
  std::vector<Demand> hopeless_;
  std::size_t most_ranks_ = SIZE_MAX;
  // Spares a full cluster a look at every node after every report.
  mutable std::optional<Demand> known_not_to_fit_;
};

// "2 ranks of 4 CPU and 1 GPU".
std::string describe(const Demand& demand);

}  // namespace waypost
