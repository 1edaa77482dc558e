#include "schedule/hyperband.h"

#include <algorithm>

#include "schedule/options.h"

namespace waypost {
namespace {

constexpr double kMaxBracketsPerCycle = 50;
constexpr double kMaxBracketSize = 1e15;
// Absorbs floating-point error before floor and ceil, so that 81 / 3**4 counts as 1.
constexpr double kRoundingTolerance = 1e-9;

}  // namespace

HyperBand::HyperBand(const Value& description, Objective objective)
    : Scheduler({.time_attr = description.at("time_attr").string(),
                 .max_t = option_within(description, "max_t", 1)}),
      max_t_(*traits().max_t),
      reduction_factor_(option_above(description, "reduction_factor", 1)),
      stop_last_trials_(description.at("stop_last_trials").boolean()),
      objective_(std::move(objective)) {
  const double per_cycle = std::round(std::log(max_t_) / std::log(reduction_factor_)) + 1;
  if (per_cycle > kMaxBracketsPerCycle) {
    refuse("HyperBand would have more than {} brackets. Raise reduction_factor.",
           kMaxBracketsPerCycle);
  }
  brackets_per_cycle_ = static_cast<std::size_t>(per_cycle);
  watch_for_divergence({.objectives = {objective_}}, {0, traits().max_t});
}

// Returns the next bracket of the cycle, skipping any whose first milestone would be 0.
// With B brackets in a cycle and a reduction factor of eta, bracket s = 0, 1, ... takes
// ceil(B * eta**s / (s + 1)) trials, and its first milestone is floor(max_t / eta**s).
HyperBand::Bracket HyperBand::open_bracket() {
  for (;;) {
    const std::size_t halvings = next_in_sequence_++ % brackets_per_cycle_;
    const double scale = std::pow(reduction_factor_, static_cast<double>(halvings));
    const double milestone =
        halvings == 0 ? max_t_ : std::floor(max_t_ / scale + kRoundingTolerance);
    const double size =
        static_cast<double>(brackets_per_cycle_) * scale / static_cast<double>(halvings + 1);
    if (milestone < 1) continue;
    return {
        static_cast<std::size_t>(std::ceil(std::min(size, kMaxBracketSize) - kRoundingTolerance)),
        halvings, milestone};
  }
}

void HyperBand::on_added(std::size_t trial) {
  if (brackets_.empty() || brackets_.rbegin()->second.vacancies == 0) {
    Bracket bracket = open_bracket();
    brackets_[next_in_sequence_] = std::move(bracket);
  }
  auto& [group, bracket] = *brackets_.rbegin();
  --bracket.vacancies;
  bracket.members[trial] = std::nullopt;
  bracket_of_[trial] = group;
}

bool HyperBand::has_reached_milestone(const ReportedResult& result) const {
  const auto group = bracket_of_.find(result.trial());
  if (group == bracket_of_.end()) return false;
  const Bracket& bracket = brackets_.at(group->second);
  return bracket.halvings_left > 0 && time_of(result) >= bracket.milestone;
}

Decision HyperBand::decide(const ReportedResult& result,
                           const SchedulerContext& /*context*/) const {
  if (eliminated_.contains(result.trial()) || has_diverged(result)) return Decision::kStop;
  if (stop_last_trials_ && time_of(result) >= max_t_) return Decision::kStop;
  return has_reached_milestone(result) ? Decision::kPause : Decision::kContinue;
}

void HyperBand::on_result(const ReportedResult& result) {
  if (!has_reached_milestone(result)) return;
  Bracket& bracket = brackets_.at(bracket_of_.at(result.trial()));
  std::optional<Score>& score = bracket.members.at(result.trial());
  if (score) return;
  score = Score(result.number(objective_.metric), objective_.mode);
  ++bracket.at_milestone;
}

void HyperBand::leave_bracket(std::size_t trial) {
  const auto group = bracket_of_.extract(trial);
  if (!group) return;
  Bracket& bracket = brackets_.at(group.mapped());
  if (bracket.members.extract(trial).mapped()) --bracket.at_milestone;
  if (bracket.members.empty() && bracket.vacancies == 0) brackets_.erase(group.mapped());
}

void HyperBand::on_removed(std::size_t trial) {
  leave_bracket(trial);
  promoted_.erase(trial);
  eliminated_.erase(trial);
}

std::optional<SchedulerAction> HyperBand::next(const SchedulerContext& context) const {
  for (const std::size_t trial : eliminated_) {
    if (is_paused(trial) && context.may_resume(trial))
      return SchedulerAction{SchedulerAction::Kind::kStop, trial};
  }
  for (const auto& [group, bracket] : brackets_) {
    const bool is_complete = bracket.vacancies == 0 || !context.more_trials;
    if (is_complete && bracket.at_milestone > 0 && bracket.at_milestone == bracket.members.size()) {
      return SchedulerAction{SchedulerAction::Kind::kAdvance, group};
    }
  }
  for (const std::size_t trial : promoted_) {
    if (context.may_resume(trial)) return SchedulerAction{SchedulerAction::Kind::kResume, trial};
  }
  return std::nullopt;
}

void HyperBand::advance(std::size_t group) {
  if (!brackets_.contains(group)) {
    fail(ErrorKind::kDamaged, "The journal contradicts itself: there is no bracket {}.", group);
  }
  Bracket& bracket = brackets_.at(group);
  std::vector<std::size_t> ranked;
  ranked.reserve(bracket.members.size());
  for (const auto& [trial, score] : bracket.members) ranked.push_back(trial);
  std::ranges::stable_sort(ranked, std::greater(),
                           [&](std::size_t trial) { return bracket.members.at(trial); });
  const double survivors =
      std::ceil(static_cast<double>(ranked.size()) / reduction_factor_ - kRoundingTolerance);
  for (std::size_t rank = 0; rank < ranked.size(); ++rank) {
    const std::size_t trial = ranked[rank];
    if (rank > 0 && static_cast<double>(rank) >= survivors) {
      leave_bracket(trial);
      eliminated_.insert(trial);
      continue;
    }
    bracket.members.at(trial).reset();
    if (is_paused(trial)) promoted_.insert(trial);
  }
  bracket.vacancies = bracket.at_milestone = 0;
  --bracket.halvings_left;
  bracket.milestone =
      std::min(max_t_, std::floor(bracket.milestone * reduction_factor_ + kRoundingTolerance));
}

}  // namespace waypost
