#pragma once

#include "state/experiment_state.h"

namespace waypost {

// A result with the keys that Waypost fills in, such as training_iteration. They are worked out
// on demand, so the journal stores only what the trial reported.
class ResultView final : public ReportedResult {
 public:
  ResultView(const Trial& trial, const TrialResult& result) : trial_(trial), result_(result) {}

  ResultRef ref() const override { return {trial_.index, result_.generation, result_.iteration}; }
  const Value& config() const override { return trial_.generations[result_.generation].config; }
  bool can_pause() const override { return result_.can_pause; }
  std::optional<double> number(std::string_view key) const override;
  Score score(const Objective& objective) const {
    return {number(objective.metric), objective.mode};
  }

  // What the trial reported, and the counters.
  Value metrics() const;
  // Everything that Result.metrics shows. The config is there only if the trial has had several.
  Value all_keys(const ExperimentState& state) const;

 private:
  Value counter(std::string_view key) const;

  const Trial& trial_;
  const TrialResult& result_;
};

}  // namespace waypost
