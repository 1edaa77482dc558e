#pragma once

#include "control/controller.h"

namespace waypost {

// What a display needs to know of a running search, at a cost that does not grow with it.
class Progress {
 public:
  explicit Progress(const Controller& controller);

  void note(const Fact& fact);
  // {"total", "counts", "waiting", "active", "ended", "failures", "best"}, where "ended" and
  // "failures" are since the last call. Each list is cut to what a display can show.
  Value take();

 private:
  void consider(const Trial& trial, const TrialResult& result);

  const Controller& controller_;
  std::vector<std::string> varying_paths_;
  std::size_t endings_taken_ = 0;
  Value::List failures_;
  Score best_score_;
  Value best_;
  bool has_advanced_ = false;  // This run has done something that the next will not do again.
};

}  // namespace waypost
