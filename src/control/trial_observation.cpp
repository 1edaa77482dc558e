#include "control/trial_observation.h"

#include <algorithm>

#include "state/result_view.h"

namespace waypost {
namespace {

double fidelity_of(const ResultView& result, const SchedulerTraits& scheduler) {
  return result.number(scheduler.time_attr.value_or("training_iteration")).value_or(0);
}

Observation::Status observed_status(const Trial& trial, const Settings& settings,
                                    const SchedulerTraits& scheduler) {
  using Status = Observation::Status;
  if (trial.status == TrialStatus::kError) return Status::kFailed;
  const bool is_cut = trial.stop_iteration || trial.pause_iteration || trial.held;
  const bool is_unfinished = !trial.ended() && trial.status != TrialStatus::kSaving;
  if (is_unfinished && !is_cut) return Status::kRunning;

  const auto has_metric = [&](const TrialResult& result) {
    return ResultView(trial, result).number(settings.search_objective->metric).has_value();
  };
  if (std::none_of(trial.history.rbegin(), trial.history.rend(), has_metric)) {
    return is_unfinished ? Status::kRunning : Status::kFailed;
  }

  const ResultView last(trial, trial.history.back());
  const bool is_complete = !is_cut || trial.extended_to || trial.history.back().by_stopper ||
                           settings.stop_rule.stops(last) ||
                           fidelity_of(last, scheduler) >= scheduler.max_t.value_or(INFINITY);
  return is_complete ? Status::kCompleted : Status::kCutShort;
}

}  // namespace

Observation observe_trial(const Trial& trial, const Settings& settings,
                          const SchedulerTraits& scheduler) {
  const auto measure = [&](std::size_t index) {
    const Objective& objective = *settings.search_objective;
    const ResultView result(trial, trial.history[index]);
    std::optional<double> value = result.number(objective.metric);
    if (value && objective.mode == Mode::kMin) value = -*value;
    return Measurement{.values = {value},
                       .fidelity = fidelity_of(result, scheduler),
                       .cost = trial.history[index].total_seconds};
  };
  return {observed_status(trial, settings, scheduler), trial.history.size(), measure};
}

}  // namespace waypost
