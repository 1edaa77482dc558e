#include "state/summary.h"

#include <algorithm>

#include "search/space.h"
#include "state/ranking.h"
#include "state/result_view.h"
#include "state/stop_reason.h"

namespace waypost {

const Value& last_config(const Trial& trial) {
  return trial.generations[trial.shown_generation()].config;
}

const TrialResult* last_result(const Trial& trial) {
  if (trial.status == TrialStatus::kRunning) {
    return trial.result_at(trial.generation(), trial.iteration);
  }
  return trial.history.empty() ? nullptr : &trial.history.back();
}

Value summarize_lineage(const ExperimentState& state, const Trial& trial) {
  Value::List steps;
  const Trial* ancestor = &trial;
  std::size_t number = trial.shown_generation();
  for (;;) {
    const Generation& generation = ancestor->generations[number];
    steps.emplace_back(Value::Map{{"trial_id", ancestor->id},
                                  {"iteration", generation.start_iteration()},
                                  {"config", generation.config}});
    if (!generation.origin) break;
    ancestor = &state.trial(generation.origin->trial);
    number = generation.origin->checkpoint.generation;
  }
  std::ranges::reverse(steps);
  return steps;
}

Value summarize_parameters(const Value& config, const std::vector<std::string>& varying_paths) {
  Value::Map parameters;
  ParameterFinder finder(config);
  for (const std::string& path : varying_paths) {
    if (const Value* value = finder.find(path)) parameters.emplace_back(path, *value);
  }
  return parameters;
}

Value shown_metrics(const ExperimentState& state, const Trial& trial, const TrialResult& result) {
  const ResultView view(trial, result);
  Value metrics = result.metrics;
  for (const Constraint& each : state.settings().goal.constraints) {
    if (view.number(each.metric)) continue;
    if (const std::optional<double> earlier = view.latest_number(each.metric))
      metrics.set(each.metric, *earlier);
  }
  return metrics;
}

Value summarize_trial(const ExperimentState& state, const Trial& trial,
                      const std::vector<std::string>& varying_paths) {
  const TrialResult* last = last_result(trial);
  const std::size_t iteration = last != nullptr ? last->iteration : trial.iteration;
  return Value::Map{
      {"index", trial.index},
      {"id", trial.id},
      {"name", trial.name},
      {"directory", trial.directory},
      {"status", status_name(trial.status)},
      {"iteration", iteration},
      {"seconds", last != nullptr ? last->total_seconds : 0.0},
      {"metrics", last != nullptr ? shown_metrics(state, trial, *last) : Value::Map()},
      {"parameters", summarize_parameters(last_config(trial), varying_paths)},
      {"workers", trial.status == TrialStatus::kRunning ? trial.workers : 0},
      {"rescale_count", trial.rescale_count},
      {"held", trial.held},
      {"stop_reason", ending_of(state, trial)},
      {"stop_detail", describe_stop(trial)},
      {"stopped_early", was_stopped_early(state, trial)},
      {"broken_constraints", Value::list_of(broken_constraints(trial, state.settings().goal))},
      {"failures", trial.failures},
      {"error", trial.error}};
}

Value summarize_checkpoint(const ExperimentState& state, const Trial& trial,
                           const TrialCheckpoint& checkpoint) {
  const TrialResult* result = trial.result_at(checkpoint.generation, checkpoint.iteration);
  Value metrics =
      checkpoint.scored && result != nullptr
          ? ResultView(trial, *result).all_keys(state)
          : Value::Map{{"training_iteration", checkpoint.iteration}, {"trial_id", trial.id}};
  if (trial.generations.size() > 1) {
    metrics.set("config", trial.generations[checkpoint.generation].config);
  }
  const bool breaks = result != nullptr && breaks_constraint(trial, *result, state.settings().goal);
  return Value::Map{{"name", checkpoint.name}, {"metrics", metrics}, {"breaks_constraint", breaks}};
}

}  // namespace waypost
