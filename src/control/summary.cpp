#include "control/summary.h"

#include "control/result_view.h"
#include "search/space.h"

namespace waypost {

Value summarize_trial(const ExperimentState& state, const Trial& trial,
                      const std::vector<std::string>& varying_paths) {
  Value::Map parameters;
  for (const std::string& path : varying_paths) {
    if (const Value* value = find_parameter(trial.config, path))
      parameters.emplace_back(path, *value);
  }
  const std::size_t iteration =
      trial.status == TrialStatus::kRunning ? trial.iteration : trial.history.size();
  const TrialResult* last = iteration > 0 ? &trial.history[iteration - 1] : nullptr;
  return Value::Map{{"index", trial.index},
                    {"id", trial.id},
                    {"name", state.trial_name(trial)},
                    {"status", status_name(trial.status)},
                    {"iteration", iteration},
                    {"seconds", last != nullptr ? last->total_seconds : 0.0},
                    {"metrics", last != nullptr ? last->metrics : Value::Map()},
                    {"parameters", std::move(parameters)},
                    {"error", trial.error}};
}

Value summarize_checkpoint(const ExperimentState& state, const Trial& trial,
                           const TrialCheckpoint& checkpoint) {
  const Value metrics =
      checkpoint.scored
          ? ResultView(trial, trial.history.at(checkpoint.iteration - 1)).all_keys(state)
          : Value::Map{{"training_iteration", checkpoint.iteration}, {"trial_id", trial.id}};
  return Value::Map{{"name", checkpoint.name}, {"metrics", metrics}};
}

}  // namespace waypost
