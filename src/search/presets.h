#pragma once

#include <deque>

#include "search/space.h"

namespace waypost {

// The points_to_evaluate: spaces in which some values are fixed. Each stands for one sample, and so
// for a trial at each point of the grid that it leaves open.
class Presets {
 public:
  // `points` is a list of partial configs, or null. Refuses one with a key that the space lacks.
  Presets(const Value& space, const Value& points);

  std::size_t samples() const { return spaces_.size(); }
  std::size_t trials() const { return ends_.empty() ? 0 : ends_.back(); }
  Value config(std::size_t trial, const Random& random) const;

 private:
  std::deque<Space> spaces_;
  std::vector<std::size_t> ends_;  // Running total of their trials.
};

}  // namespace waypost
