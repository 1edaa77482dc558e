#pragma once

#include <cstddef>
#include <optional>

namespace waypost {

// One parameter as the interval [0, 1), over which its random draws are uniform. A parameter with
// few enough values to count gives each one, a "level", a cell of the interval.
struct Axis {
  // The option of a choice that this parameter lies inside.
  struct Condition {
    std::size_t axis = 0;
    double level = 0;
  };

  static Axis of_options(std::size_t count, bool ordered);

  bool is_discrete() const { return levels > 0; }
  double level_at(double place) const;
  double middle_of(double level) const;
  // The middle of the cell, or the place itself on a continuous axis.
  double snap(double place) const { return is_discrete() ? middle_of(level_at(place)) : place; }

  double levels = 0;     // Zero if continuous.
  bool rounded = false;  // Values round to the nearest level, so the outer cells are half as wide.
  double growth = 0;     // On a log scale, the step between levels over the lowest one.
  bool ordered = true;   // Whether levels that are near each other are alike.
  std::optional<Condition> condition;
};

}  // namespace waypost
