#pragma once

#include <memory>
#include <vector>

#include "base/random.h"
#include "base/value.h"
#include "search/axis.h"

namespace waypost {

struct SpaceNode;

// Maps a search space onto the unit cube, with an axis for each "$sample" and "$choice". A choice's
// axis comes before the axes of the parameters inside its options. Its sampler owns it. It is
// immutable, so several threads may use it at once.
class Cube {
 public:
  // A coordinate for each axis. NaN marks a parameter that the config does not have.
  using Point = std::vector<double>;

  explicit Cube(const Value& space);
  ~Cube();
  Cube(const Cube&) = delete;
  Cube& operator=(const Cube&) = delete;

  const std::vector<Axis>& axes() const { return axes_; }
  // Several axes have one path if they lie in different options of a choice.
  const std::vector<std::string>& paths() const { return paths_; }
  std::size_t grid_points() const;
  // Throws kInvalid if the space has a grid_search, which the named searcher cannot take.
  void require_no_grid(std::string_view searcher) const;

  // Returns the config at a point. `random` seeds the "$computed" values.
  Value config(const Point& point, std::size_t grid_point, const Random& random) const;
  // Returns the point nearest to a config, which need not come from this space. Parameters inside a
  // grid_search are not located.
  Point locate(const Value& config) const;

  // Moves each coordinate to the middle of its cell, and sets the axes inside unchosen options to
  // NaN. Two points of a discrete space are then equal if their configs are.
  void canonicalize(Point& point) const;
  // Moves a canonical point to the next combination of levels, wrapping from the last to the first.
  // Continuous axes get new random coordinates.
  void advance(Point& point, Random& random) const;

 private:
  void assign_axes(SpaceNode& node, const std::optional<Axis::Condition>& condition);
  void locate(const SpaceNode& node, const Value& value, Point& point) const;

  std::unique_ptr<SpaceNode> root_;
  std::vector<Axis> axes_;
  std::vector<std::string> paths_;         // By axis.
  std::optional<std::string> first_grid_;  // The path of the space's first grid_search.
};

}  // namespace waypost
