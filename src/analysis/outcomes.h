#pragma once

#include "analysis/parameter_table.h"

namespace waypost {

// One trial's curve of one objective.
struct Outcome {
  std::size_t trial = 0;
  bool is_whole =
      false;  // It ran to its end, or diverged, so training further would change nothing.
  // The iterations that have the metric, and its values there. Those are signed, so that larger is
  // better, and are NaN where they were not finite.
  std::vector<std::size_t> iterations;
  std::vector<double> scores;
};

// Lists the trials that have reported the metric. It leaves out those that failed, and clones,
// whose results are partly another config's.
std::vector<Outcome> outcomes_of(const ExperimentState& state, const Objective& objective);

// What the trials scored, or would have, once fully trained.
struct FinalScores {
  GaussianProcess::Data
      data;         // A sample for each outcome, with a deviation of 1 unless all are equal.
  double unit = 0;  // That deviation in the metric's own units.
};

// An early value is not comparable with a final one, so a trial that was cut short gets an
// estimate, from its curve so far and from how similar trials went on. A value that is not finite
// or has blown up counts as a very poor one. There must be an outcome.
FinalScores final_scores(const ParameterTable& table, std::span<const Outcome> outcomes);

}  // namespace waypost
