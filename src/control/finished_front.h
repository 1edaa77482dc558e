#pragma once

#include <map>

#include "state/experiment_state.h"

namespace waypost {

// The Pareto front of the feasible trials that have finished. It is empty for a plain goal, whose
// best checkpoint stays the best. A trial that goes on may yet get worse or break a constraint, so
// it pushes no other off. The state must outlive it. It is not thread-safe.
class FinishedFront {
 public:
  explicit FinishedFront(const ExperimentState& state);

  bool contains(const Trial& trial) const { return members_.contains(trial.index); }
  // Call this when the trial's status may have changed. Returns the other trials that have left or
  // joined the front.
  std::vector<std::size_t> update(const Trial& trial);

 private:
  std::vector<std::size_t> add(const Trial& trial);

  const ExperimentState& state_;
  std::map<std::size_t, Standing> members_;  // By trial.
};

}  // namespace waypost
