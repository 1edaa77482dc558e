#include "schedule/dominance_rung.h"

#include <algorithm>

namespace waypost {

std::size_t DominanceRung::dominators_of(const Standing& standing) const {
  return static_cast<std::size_t>(std::ranges::count_if(
      entries_, [&](const Entry& each) { return dominates(each.standing, standing); }));
}

bool DominanceRung::is_in_top(const Standing& standing, double share) const {
  const std::size_t own = dominators_of(standing);
  const auto higher = std::ranges::count_if(entries_, [&](const Entry& each) {
    return each.dominators + (dominates(standing, each.standing) ? 1 : 0) < own;
  });
  return static_cast<double>(higher) <= share * static_cast<double>(entries_.size());
}

void DominanceRung::add(Standing standing) {
  if (!standing.has_scores()) return;
  if (entries_.size() == kWindow) {
    for (Entry& each : entries_) {
      if (dominates(entries_.front().standing, each.standing)) --each.dominators;
    }
    entries_.pop_front();
  }
  for (Entry& each : entries_) {
    if (dominates(standing, each.standing)) ++each.dominators;
  }
  const std::size_t dominators = dominators_of(standing);
  entries_.push_back({std::move(standing), dominators});
}

}  // namespace waypost
