#include "control/trial_observation.h"

#include <algorithm>

namespace waypost {
namespace {

Observation::Status observed_status(const Trial& trial, const Settings& settings,
                                    const SchedulerTraits& scheduler) {
  using Status = Observation::Status;
  if (trial.status == TrialStatus::kError) return Status::kFailed;
  const bool is_cut = trial.stop_iteration || trial.pause_iteration || trial.held;
  const bool is_unfinished = !trial.ended() && trial.status != TrialStatus::kSaving;
  if (is_unfinished && !is_cut) return Status::kRunning;

  const auto has_metric = [&](const TrialResult& result) {
    return ResultView(trial, result).has_objectives(settings.searcher.goal);
  };
  if (std::none_of(trial.history.rbegin(), trial.history.rend(), has_metric)) {
    return is_unfinished ? Status::kRunning : Status::kFailed;
  }

  const ResultView last(trial, trial.history.back());
  const bool is_complete =
      !is_cut || trial.extended_to || trial.history.back().by_stopper ||
      settings.stop_rule.stops(last) ||
      fidelity_of(last, settings, scheduler) >= scheduler.max_t.value_or(INFINITY);
  return is_complete ? Status::kCompleted : Status::kCutShort;
}

}  // namespace

double fidelity_of(const ResultView& result, const Settings& settings,
                   const SchedulerTraits& scheduler) {
  return result.number(scheduler.time_attr ? *scheduler.time_attr : settings.searcher.time_attr)
      .value_or(0);
}

Observation observe_trial(const Trial& trial, const Settings& settings,
                          const SchedulerTraits& scheduler, const TrialResult* latest) {
  const auto measure = [&, latest](std::size_t index) {
    const TrialResult& row = index < trial.history.size() ? trial.history[index] : *latest;
    const ResultView result(trial, row);
    const Goal::Lookup number = [&](const std::string& metric) { return result.number(metric); };
    const std::optional<std::string>& cost = settings.searcher.cost;
    return Measurement{.values = settings.searcher.goal.outputs(number, number),
                       .fidelity = fidelity_of(result, settings, scheduler),
                       .seconds = row.total_seconds,
                       .cost = cost ? result.number(*cost) : std::nullopt};
  };
  if (latest != nullptr) return {Observation::Status::kRunning, trial.history.size() + 1, measure};
  return {observed_status(trial, settings, scheduler), trial.history.size(), measure};
}

}  // namespace waypost
