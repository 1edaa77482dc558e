#pragma once

#include <memory>
#include <vector>

#include "base/random.h"
#include "base/value.h"
#include "search/axis.h"

namespace waypost {

struct SpaceNode;

// A space as a unit cube, with an axis for each sample and choice. A choice's axis comes before
// those of the parameters inside its options.
class Cube {
 public:
  // A place on each axis. NaN stands for a parameter that the config does not have.
  using Point = std::vector<double>;

  explicit Cube(const Value& space);
  ~Cube();
  Cube(const Cube&) = delete;
  Cube& operator=(const Cube&) = delete;

  const std::vector<Axis>& axes() const { return axes_; }
  std::size_t grid_points() const;
  // The path of a grid_search, if the space has one.
  const std::optional<std::string>& first_grid() const { return first_grid_; }

  // `random` seeds the "$computed" values.
  Value config(const Point& point, std::size_t grid_point, const Random& random) const;
  // The nearest point to a config that may have come from anywhere. It does not look into grids.
  Point locate(const Value& config) const;

  // Moves a point to the middles of its cells, and blanks the axes of options that it has not
  // chosen. Two points of a discrete space are then equal if their configs are.
  void settle(Point& point) const;
  // Moves a settled point to the next combination of levels, and from the last to the first.
  // Continuous axes are drawn anew.
  void advance(Point& point, Random& random) const;

 private:
  void number_axes(SpaceNode& node, const std::optional<Axis::Condition>& condition);
  void locate(const SpaceNode& node, const Value& value, Point& point) const;

  std::unique_ptr<SpaceNode> root_;
  std::vector<Axis> axes_;
  std::optional<std::string> first_grid_;
};

}  // namespace waypost
