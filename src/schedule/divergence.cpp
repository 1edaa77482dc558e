#include "schedule/divergence.h"

#include <algorithm>

namespace waypost {
namespace {

constexpr std::size_t kDivergedStreak = 3;
// A mean reward, say, is NaN until the first episode ends. That may take this share of max_t.
constexpr double kWarmUpShare = 0.25;

}  // namespace

Divergence::Divergence(double grace_period, std::optional<double> max_t)
    : grace_period_(grace_period), finite_from_(max_t.value_or(0) * kWarmUpShare) {}

bool Divergence::is_shown_at(std::size_t trial, double time) const {
  const auto streak = streaks_.find(trial);
  return time >= std::max(grace_period_, finite_from_) && streak != streaks_.end() &&
         streak->second + 1 >= std::max(kDivergedStreak, longest_gap_ + 1);
}

void Divergence::note(std::size_t trial, double time, bool is_finite) {
  if (is_finite) {
    finite_from_ = std::min(finite_from_, time);
    if (const auto streak = streaks_.extract(trial)) {
      longest_gap_ = std::max(longest_gap_, streak.mapped());
    }
  } else {
    ++streaks_[trial];
  }
}

}  // namespace waypost
