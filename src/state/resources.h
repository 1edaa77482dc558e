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

  Resources& operator+=(const Resources& other);
  bool operator==(const Resources&) const = default;

 private:
  void add(const std::string& key, const Value& amount);

  std::map<std::string, std::int64_t> units_;
};

// "2 CPU", "1.5 GiB of memory".
std::string describe_amount(const std::string& name, std::int64_t units);

// All of a trial's ranks, which start together or not at all.
struct Demand {
  Resources resources;  // Of each rank.
  std::size_t ranks = 1;

  bool operator==(const Demand&) const = default;
};

struct Grant : Demand {
  std::vector<std::size_t> nodes;  // Rank by rank, with the ranks of one node together.
  std::vector<std::size_t> gpus;   // Indexes of devices on those nodes, rank by rank.
};

}  // namespace waypost
