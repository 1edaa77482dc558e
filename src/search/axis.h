#pragma once

#include <cstddef>
#include <optional>

namespace waypost {

// Maps one parameter onto the interval [0, 1), so that a uniform coordinate gives the parameter's
// own distribution. A discrete parameter's values are numbered from 0 and called levels, and each
// level has one cell of the interval.
struct Axis {
  // Says that a parameter exists only when the choice on `axis` takes the option `level`.
  struct Condition {
    std::size_t axis = 0;
    double level = 0;
  };

  static Axis categorical(std::size_t options);
  static Axis ordinal(std::size_t options);

  bool is_discrete() const { return levels > 0; }
  // Returns the level whose cell contains the coordinate.
  double level_at(double coordinate) const;
  // Returns the coordinate of the middle of the level's cell.
  double middle_of(double level) const;
  // Moves a coordinate to the middle of its cell. On a continuous axis it changes nothing.
  double snap(double coordinate) const {
    return is_discrete() ? middle_of(level_at(coordinate)) : coordinate;
  }

  double levels = 0;  // The number of levels, or 0 for a continuous axis.
  // Whether values round to the nearest level, which makes the two outer cells half as wide.
  bool rounded = false;
  // On a log scale, the step between levels divided by the lowest value. It is 0 on a linear scale.
  double relative_step = 0;
  bool ordered = true;  // Whether neighbouring levels are similar.
  std::optional<Condition> condition;
};

}  // namespace waypost
