#pragma once

#include <algorithm>
#include <limits>

namespace waypost {

// What the latest save of a trial or a manager cost, which says when the next one is affordable.
struct SaveCosts {
  // Periodic saves may block training for this share of its time, and keep the disk busy for that.
  static constexpr double kBlockedShare = 0.03;
  static constexpr double kWritingShare = 0.25;

  double saved_at = -std::numeric_limits<double>::infinity();  // A steady time.
  double blocked_seconds = 0;
  double write_seconds = 0;

  bool can_afford_save(double now) const {
    return now - saved_at >=
           std::max(blocked_seconds / kBlockedShare, write_seconds / kWritingShare);
  }
};

}  // namespace waypost
