#include "search/tried_points.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace waypost {
namespace {

// If every candidate repeats a trial, up to this many further configs are tried in order.
constexpr std::size_t kMaxEnumerated = 4096;

std::uint64_t fingerprint(const Cube::Point& point) {
  std::uint64_t hash = 0;
  for (const double coordinate : point) {
    hash = Random(hash ^ std::bit_cast<std::uint64_t>(std::isnan(coordinate) ? -1.0 : coordinate))
               .bits();
  }
  return hash;
}

}  // namespace

void TriedPoints::add(const Cube::Point& point) {
  ++added_;
  fingerprints_.insert(fingerprint(point));
}

bool TriedPoints::contains(const Cube::Point& point) const {
  return fingerprints_.contains(fingerprint(point));
}

Value TriedPoints::first_new_config(std::span<const Cube::Point> candidates, const Random& trial,
                                    Random& random) const {
  for (const Cube::Point& point : candidates) {
    if (std::optional<Value> config = new_config(point, trial)) return std::move(*config);
  }
  Cube::Point point = candidates.front();
  for (std::size_t left = std::min(2 * added_, kMaxEnumerated); left > 0; --left) {
    cube_.advance(point, random);
    if (point == candidates.front()) break;
    if (std::optional<Value> config = new_config(point, trial)) return std::move(*config);
  }
  return cube_.config(candidates.front(), 0, trial);
}

std::optional<Value> TriedPoints::new_config(const Cube::Point& point, const Random& trial) const {
  if (contains(point)) return std::nullopt;
  Value config = cube_.config(point, 0, trial);
  // Two points can give one config: options may overlap, and a normal may be rounded.
  if (contains(cube_.locate(config))) return std::nullopt;
  return config;
}

}  // namespace waypost
