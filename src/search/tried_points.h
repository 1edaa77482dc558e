#pragma once

#include <span>
#include <unordered_set>

#include "search/cube.h"

namespace waypost {

// The points of a cube that trials have had, so that a sampler can avoid repeating a config. The
// cube must outlive it. It is not thread-safe.
class TriedPoints {
 public:
  explicit TriedPoints(const Cube& cube) : cube_(cube) {}

  void add(const Cube::Point& point);
  bool contains(const Cube::Point& point) const;
  // Returns the config of the first candidate that is new, else of a new point that follows the
  // first, else of the first. `trial` seeds the "$computed" values.
  Value first_new_config(std::span<const Cube::Point> candidates, const Random& trial,
                         Random& random) const;

 private:
  std::optional<Value> new_config(const Cube::Point& point, const Random& trial) const;

  const Cube& cube_;
  std::size_t added_ = 0;
  std::unordered_set<std::uint64_t> fingerprints_;
};

}  // namespace waypost
