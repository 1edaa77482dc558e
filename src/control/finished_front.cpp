#include "control/finished_front.h"

#include <algorithm>
#include <utility>

#include "state/ranking.h"

namespace waypost {

FinishedFront::FinishedFront(const ExperimentState& state) : state_(state) {
  for (const Trial& trial : state_.trials()) add(trial);
}

std::vector<std::size_t> FinishedFront::update(const Trial& trial) {
  if (!contains(trial)) return add(trial);
  if (trial.status == TrialStatus::kTerminated) return {};
  // The trial has been extended, so those that only it dominated come back.
  std::map<std::size_t, Standing> earlier = std::exchange(members_, FinishedFront(state_).members_);
  std::vector<std::size_t> changed;
  for (const auto& [index, standing] : members_) {
    if (earlier.erase(index) == 0) changed.push_back(index);
  }
  for (const auto& [index, standing] : earlier) changed.push_back(index);
  return changed;
}

std::vector<std::size_t> FinishedFront::add(const Trial& trial) {
  const Goal& goal = state_.settings().goal;
  if (goal.is_plain() || trial.status != TrialStatus::kTerminated) return {};
  Standing standing = standing_of(trial, goal);
  const auto beats_it = [&](const auto& member) { return dominates(member.second, standing); };
  if (!standing.is_feasible() || std::ranges::any_of(members_, beats_it)) return {};
  std::vector<std::size_t> beaten;
  for (const auto& [index, other] : members_) {
    if (dominates(standing, other)) beaten.push_back(index);
  }
  for (const std::size_t index : beaten) members_.erase(index);
  members_.emplace(trial.index, std::move(standing));
  return beaten;
}

}  // namespace waypost
