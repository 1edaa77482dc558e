#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/value.h"

namespace waypost {

// Amounts of resources by name: "CPU", "GPU", "memory" in bytes, and custom ones. An amount is held
// as a whole number of units, each a ten-thousandth, so that fractions add up exactly.
class Resources {
 public:
  static constexpr std::int64_t kUnit = 10'000;

  Resources() = default;
  // Parses the dict of with_resources, which may spell cpu and gpu in lower or upper case, and may
  // nest amounts under "custom_resources".
  explicit Resources(const Value& amounts);
  // Parses a trial's request. Throws kInvalid if it is empty, or is a fractional number of GPUs
  // above one.
  static Resources demand(const Value& amounts);

  std::int64_t units(const std::string& name) const;
  const std::map<std::string, std::int64_t>& all_units() const { return units_; }
  bool shares_gpu() const { return units("GPU") > 0 && units("GPU") < kUnit; }
  // Returns the number of whole CPUs, but at least 1.
  std::size_t threads() const;
  Value to_value() const;

  Resources& operator+=(const Resources& other);
  bool operator==(const Resources&) const = default;

 private:
  void add(const std::string& key, const Value& amount);

  std::map<std::string, std::int64_t> units_;
};

// Returns text such as "2 CPU" or "1.5 GiB of memory".
std::string describe_amount(const std::string& name, std::int64_t units);

// What a trial asks for. Its ranks start together or not at all.
struct Demand {
  Resources resources;  // The resources of each rank.
  std::size_t ranks = 1;

  bool operator==(const Demand&) const = default;
};

// A demand that has been placed on nodes.
struct Grant : Demand {
  std::vector<std::size_t> nodes;  // The node of each rank. The ranks of one node are adjacent.
  std::vector<std::size_t> gpus;   // The ranks' device indexes on their nodes, in rank order.
};

}  // namespace waypost
