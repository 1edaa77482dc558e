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

 private:
  void add(const std::string& key, const Value& amount);

  std::map<std::string, std::int64_t> units_;
};

struct Grant {
  Resources resources;
  std::vector<std::size_t> gpus;  // Indexes of devices.
};

// One machine's resources. A fraction of a GPU is always a part of a single device.
class ResourcePool {
 public:
  explicit ResourcePool(Resources capacity);

  // Refuses a demand that would not fit even the idle machine.
  void require_room(const Resources& demand) const;
  // Empty if it fits.
  std::string why_not_now(const Resources& demand) const;

  bool fits(const Resources& demand) const { return !lacking(demand); }
  Grant acquire(const Resources& demand);  // It must fit.
  void release(const Grant& grant);

 private:
  std::optional<std::string> lacking(const Resources& demand) const;
  std::vector<std::size_t> pick_gpus(std::int64_t units) const;
  void change(const Grant& grant, std::int64_t sign);

  Resources capacity_;
  std::map<std::string, std::int64_t> used_;
  std::vector<std::int64_t> free_per_gpu_;
};

}  // namespace waypost
