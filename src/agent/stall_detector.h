#pragma once

#include <utility>

namespace waypost {

// Notices when this process has not run for a while, as after SIGSTOP or a suspended machine. Such
// time must not count against a trial's time limit. Each executor and AgentServer owns one. It is
// not thread-safe.
class StallDetector {
 public:
  // Returns whether over a second has passed since the last call. Call it several times a second.
  bool stalled(double steady_time) {
    return steady_time - std::exchange(checked_at_, steady_time) > 1;
  }

 private:
  double checked_at_ = 0;
};

}  // namespace waypost
