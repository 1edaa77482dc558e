#include "schedule/median_stopping.h"

#include <algorithm>

#include "schedule/options.h"

namespace waypost {
namespace {

double median_of(std::vector<double> values) {
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::ranges::nth_element(values, middle);
  if (values.size() % 2 == 1) return *middle;
  return *middle / 2 + *std::max_element(values.begin(), middle) / 2;
}

}  // namespace

MedianStopping::MedianStopping(const Value& description, Objective objective)
    : Scheduler({.time_attr = description.at("time_attr").string()}),
      grace_period_(option_within(description, "grace_period", 0)),
      min_samples_(option_within(description, "min_samples_required", 1)),
      min_time_slice_(option_within(description, "min_time_slice", 0)),
      hard_stop_(description.at("hard_stop").boolean()),
      objective_(std::move(objective)) {
  watch_for_divergence({.objectives = {objective_}}, {grace_period_, traits().max_t});
}

std::vector<double> MedianStopping::means_of_others(std::size_t trial, double time) const {
  std::vector<double> means;
  for (const auto& [other, curve] : curves_) {
    if (other == trial || curve.latest_time < time) continue;
    const auto count = std::ranges::upper_bound(curve.times, time) - curve.times.begin();
    if (count == 0) continue;
    const double sum = curve.sums[static_cast<std::size_t>(count - 1)];
    if (!std::isnan(sum)) means.push_back(sum / static_cast<double>(count));
  }
  return means;
}

Decision MedianStopping::decide(const ReportedResult& result,
                                const SchedulerContext& context) const {
  const std::optional<double> time = time_of(result);
  const std::optional<double> value = result.number(objective_.metric);
  if (!(time >= grace_period_) || !value) return Decision::kContinue;
  if (has_diverged(result)) return Decision::kStop;
  static const Curve unseen;
  const auto known = curves_.find(result.trial());
  const Curve& own = known != curves_.end() ? known->second : unseen;

  const std::vector<double> means = means_of_others(result.trial(), *time);
  if (static_cast<double>(means.size()) < min_samples_) {
    const bool others_wait = context.more_trials || !paused().empty();
    return others_wait && *time - own.paused_at > min_time_slice_ ? Decision::kPause
                                                                  : Decision::kContinue;
  }
  const Score best = std::max(own.best, Score(value, objective_.mode));
  if (best >= Score(median_of(means), Mode::kMax)) return Decision::kContinue;
  return hard_stop_ ? Decision::kStop : Decision::kPause;
}

void MedianStopping::on_result(const ReportedResult& result) {
  const std::optional<double> time = time_of(result);
  if (!time || std::isnan(*time)) return;
  Curve& curve = curves_[result.trial()];
  if (*time < curve.latest_time) curve = {};  // The trial has restarted.
  const Score score(result.number(objective_.metric), objective_.mode);
  curve.latest_time = *time;
  curve.best = std::max(curve.best, score);
  if (is_paused(result.trial())) curve.paused_at = *time;
  if (*time < grace_period_ || !score.signed_value()) return;
  curve.times.push_back(*time);
  curve.sums.push_back((curve.sums.empty() ? 0 : curve.sums.back()) + *score.signed_value());
}

// New trials get a slot first, and then the trial that has been paused longest.
std::optional<SchedulerAction> MedianStopping::next(const SchedulerContext& context) const {
  if (context.more_trials) return std::nullopt;
  std::optional<std::pair<std::size_t, std::size_t>> earliest;
  for (const auto& [trial, pause_order] : paused()) {
    if (context.may_resume(trial) && (!earliest || pause_order < earliest->first))
      earliest = {pause_order, trial};
  }
  if (!earliest) return std::nullopt;
  return SchedulerAction{SchedulerAction::Kind::kResume, earliest->second};
}

}  // namespace waypost
