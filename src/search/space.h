#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/random.h"
#include "base/value.h"

namespace waypost {

struct SpaceNode;

// A config in which some values are still to be chosen: {"$sample": domain}, {"$choice": [...]},
// {"$grid": [...]}, or {"$computed": ...}, which is left for the caller and given a seed.
class Space {
 public:
  static constexpr std::size_t kMaxGridPoints = 1'000'000'000;

  explicit Space(const Value& description);
  ~Space();
  Space(const Space&) = delete;
  Space& operator=(const Space&) = delete;

  std::size_t grid_points() const;
  // The config of trial `index`: a function of the space, `random` and `index` alone. Each value
  // draws from a stream named by its path, so adding a parameter leaves the others as they were.
  Value config(std::size_t index, const Random& random) const;
  // The same, for a trial whose own stream is `random`.
  Value config_at_grid_point(std::size_t point, const Random& random) const;
  // The "a/b" paths of the values that vary, sorted.
  const std::vector<std::string>& varying_paths() const { return varying_paths_; }
  // Those of them that a grid sets.
  std::vector<std::string> grid_paths() const;

 private:
  std::vector<std::string> varying_paths_;
  std::unique_ptr<SpaceNode> root_;
};

// The most that a space, or one config, may hold.
inline constexpr std::size_t kMaxConfigValues = 1'000'000;
inline constexpr std::size_t kMaxConfigBytes = 16U << 20U;

// Throws if its JSON is too long. `what` begins the message.
void check_config_size(const Value& config, std::string_view what);

// Finds the values at many paths of one config, and reads each of its containers once.
class ParameterFinder {
 public:
  explicit ParameterFinder(const Value& config) : config_(config) {}

  const Value* find(std::string_view path) { return find_in(config_, path); }

 private:
  const Value* find_in(const Value& container, std::string_view path);

  const Value& config_;
  std::unordered_map<const Value*, std::unordered_map<std::string, const Value*>> children_;
};

// The value at one of a space's varying paths in a config drawn from it, or null.
const Value* find_parameter(const Value& config, std::string_view path);

}  // namespace waypost
