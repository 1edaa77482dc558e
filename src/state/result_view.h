#pragma once

#include "state/experiment_state.h"

namespace waypost {

// A result together with the keys that Waypost fills in, such as training_iteration. They are
// computed on demand, so the journal stores only what the trial reported.
//
// A view refers to the trial and the result, and is valid only until the trial next changes. It may
// be used on any thread that may read the trial.
class ResultView final : public ReportedResult {
 public:
  ResultView(const Trial& trial, const TrialResult& result) : trial_(trial), result_(result) {}

  ResultRef ref() const override { return {trial_.index, result_.generation, result_.iteration}; }
  const Value& config() const override { return trial_.generations[result_.generation].config; }
  bool can_pause() const override { return result_.can_pause; }
  std::optional<double> number(std::string_view key) const override;
  std::optional<double> latest_number(std::string_view key) const override;
  Score score(const Objective& objective) const {
    return {number(objective.metric), objective.mode};
  }

  // Returns what the trial reported, together with the counters.
  Value metrics() const;
  // Returns everything that Result.metrics shows. It has the config only if the trial had several.
  Value all_keys(const ExperimentState& state) const;

 private:
  Value counter(std::string_view key) const;

  const Trial& trial_;
  const TrialResult& result_;
};

}  // namespace waypost
