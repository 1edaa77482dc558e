#pragma once

#include <string>
#include <vector>

#include "control/controller.h"

namespace waypost {

// Collects what a display shows of a running search, at a cost that does not grow with the search.
//
// The controller must outlive it. Callers must hold the lock that guards the controller.
class Progress {
 public:
  explicit Progress(const Controller& controller);

  void note(const Fact& fact);
  // Returns {"total", "counts", "waiting", "active", "ended", "failures", "is_resumed",
  // "has_advanced", "best"}. "ended" and "failures" are those since the last call. Each list is cut
  // to what a display shows.
  Value take();

 private:
  void update_best(const Trial& trial, const TrialResult& result);

  const Controller& controller_;
  std::vector<std::string> varying_paths_;
  bool is_resumed_;
  std::size_t endings_taken_ = 0;
  Value::List failures_;
  Score best_score_;
  std::size_t best_trial_ = 0;
  Value best_;
  bool has_advanced_ = false;  // This run has committed a checkpoint or finished a trial.
};

}  // namespace waypost
