#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/random.h"
#include "base/value.h"

namespace waypost {

struct SpaceNode;

// A search space, which is a config in which some values are still to be chosen. Such a value is
// {"$sample": domain}, {"$choice": [...]}, {"$grid": [...]} or {"$computed": ...}. A computed value
// gets a seed and is left for the caller. A Space copies its description and is immutable, so
// several threads may use it at once.
class Space {
 public:
  static constexpr std::size_t kMaxGridPoints = 1'000'000'000;

  explicit Space(const Value& description);
  ~Space();
  Space(const Space&) = delete;
  Space& operator=(const Space&) = delete;

  std::size_t grid_points() const;
  // Returns the config of trial `index`, which depends only on the space, `random` and `index`.
  // Each value draws from a stream named by its path, so adding a parameter does not change the
  // others.
  Value config(std::size_t index, const Random& random) const;
  // Returns the config at a grid point, where `random` is already the stream of one trial.
  Value config_at_grid_point(std::size_t point, const Random& random) const;
  // Returns the sorted "a/b" paths of the values that vary.
  const std::vector<std::string>& varying_paths() const { return varying_paths_; }
  // Returns the paths of the values that a grid_search sets.
  std::vector<std::string> grid_paths() const;

 private:
  std::vector<std::string> varying_paths_;
  std::unique_ptr<SpaceNode> root_;
};

// The size limits of a space, and of a single config.
inline constexpr std::size_t kMaxConfigValues = 1'000'000;
inline constexpr std::size_t kMaxConfigBytes = 16U << 20U;

// Throws kInvalid if the config's JSON exceeds kMaxConfigBytes. The message begins with `what`.
void check_config_size(const Value& config, std::string_view what);

// Looks up many paths in one config, and indexes each container only once. The config must outlive
// it and stay unchanged. It is not thread-safe.
class ParameterFinder {
 public:
  explicit ParameterFinder(const Value& config) : config_(config) {}

  const Value* find(std::string_view path) { return find_in(config_, path); }

 private:
  const Value* find_in(const Value& container, std::string_view path);

  const Value& config_;
  std::unordered_map<const Value*, std::unordered_map<std::string, const Value*>> children_;
};

// Returns the value at an "a/b" path of a config, or null if there is none.
const Value* find_parameter(const Value& config, std::string_view path);

}  // namespace waypost
