#include "schedule/replay.h"

#include <algorithm>

namespace waypost {

PbtReplay::PbtReplay(const Value& description) : Scheduler({.clones = true}) {
  for (const Value& change : description.at("changes").list()) {
    iterations_.push_back(change.at("iteration").count());
    configs_.push_back(change.at("config"));
  }
  if (!std::ranges::is_sorted(iterations_)) refuse("The policy's changes are out of order.");
}

std::size_t PbtReplay::changes_due(const ReportedResult& result) const {
  const auto later = std::ranges::upper_bound(iterations_, result.ref().iteration);
  return static_cast<std::size_t>(later - iterations_.begin());
}

Decision PbtReplay::decide(const ReportedResult& result,
                           const SchedulerContext& /*context*/) const {
  const bool is_due =
      is_live(result.trial()) && changes_due(result) > trials_.at(result.trial()).changes_made;
  return is_due ? Decision::kPause : Decision::kContinue;
}

void PbtReplay::on_result(const ReportedResult& result) {
  Progress& progress = trials_.at(result.trial());
  progress.changes_due = changes_due(result);
  progress.paused_at = result.ref();
}

void PbtReplay::on_resumed(std::size_t trial, ResumeKind kind) {
  if (kind == ResumeKind::kAsClone) trials_.at(trial).changes_made = trials_.at(trial).changes_due;
}

std::optional<SchedulerAction> PbtReplay::next(const SchedulerContext& context) const {
  for (const auto& [trial, pause_order] : paused()) {
    if (context.may_resume(trial))
      return SchedulerAction{SchedulerAction::Kind::kResume, trial, trials_.at(trial).paused_at};
  }
  return std::nullopt;
}

std::vector<ResultRef> PbtReplay::needs(std::size_t trial) const {
  if (!is_paused(trial)) return {};
  return {trials_.at(trial).paused_at};
}

Value PbtReplay::explore(std::size_t trial, const Value& config, Random& /*random*/,
                         Value::List& /*redraw*/) const {
  Value changed = config;
  for (const auto& [key, value] : configs_.at(trials_.at(trial).changes_due - 1).map()) {
    changed.set(key, value);
  }
  return changed;
}

}  // namespace waypost
