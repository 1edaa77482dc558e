#pragma once

#include <deque>

#include "search/space.h"

namespace waypost {

// Turns points_to_evaluate into configs. Each point fixes some values of the space and counts as
// one sample, so it gives one trial for each point of the grid that it leaves open. The TrialSource
// owns it. It is immutable.
class Presets {
 public:
  // `points` is a list of partial configs, or null. Throws kInvalid for a key that the space lacks.
  Presets(const Value& space, const Value& points);

  std::size_t samples() const { return spaces_.size(); }
  std::size_t trials() const { return ends_.empty() ? 0 : ends_.back(); }
  Value config(std::size_t trial, const Random& random) const;

 private:
  std::deque<Space> spaces_;
  std::vector<std::size_t> ends_;  // The running total of trials over spaces_.
};

}  // namespace waypost
