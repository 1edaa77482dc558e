#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/value.h"

namespace waypost {

// Amounts by name: "CPU", "GPU", "memory" in bytes, and custom ones. They are kept in
// ten-thousandths, so that fractions add up exactly.
class Resources {
 public:
  static constexpr std::int64_t kUnit = 10'000;

  Resources() = default;
  // Takes the dict of with_resources: either case of cpu and gpu, and "custom_resources".
  explicit Resources(const Value& amounts);
  // Like the constructor, and refuses what no trial can ask for.
  static Resources demand(const Value& amounts);

  std::int64_t units(const std::string& name) const;
  const std::map<std::string, std::int64_t>& all_units() const { return units_; }
  // As many as the whole CPUs, and at least one.
  std::size_t threads() const;
  Value to_value() const;

  bool operator==(const Resources&) const = default;

 private:
  void add(const std::string& key, const Value& amount);

  std::map<std::string, std::int64_t> units_;
};

// All of a trial's ranks, which start together or not at all.
struct Demand {
  Resources resources;  // Of each rank.
  std::size_t ranks = 1;

  bool operator==(const Demand&) const = default;
};

struct Grant : Demand {
  std::vector<std::size_t> gpus;  // Indexes of devices, rank by rank.
};

// One machine's resources. A fraction of a GPU is always a part of a single device.
class ResourcePool {
 public:
  explicit ResourcePool(Resources capacity);

  // Refuses a demand that would not fit even the idle machine.
  void require_room(const Demand& demand) const;
  // Empty if it fits.
  std::string why_not_now(const Demand& demand) const;
  // How many such ranks the idle machine holds.
  std::size_t slots_for(const Resources& each) const {
    return ResourcePool(capacity_).room_for(each);
  }
  const Resources& capacity() const { return capacity_; }

  bool fits(const Demand& demand) const { return room_for(demand.resources) >= demand.ranks; }
  Grant acquire(const Demand& demand);  // It must fit.
  void release(const Grant& grant);

 private:
  std::size_t room_for(const Resources& each) const;
  std::size_t room_in(const std::string& name, std::int64_t units) const;
  std::vector<std::size_t> pick_gpus(std::int64_t units) const;

  Resources capacity_;
  std::map<std::string, std::int64_t> used_;
  std::vector<std::int64_t> free_per_gpu_;
};

}  // namespace waypost
