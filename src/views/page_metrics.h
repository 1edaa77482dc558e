#pragma once

#include <optional>
#include <string>
#include <vector>

#include "state/experiment_state.h"
#include "views/curve.h"

namespace waypost {

// The page's metric columns. It keeps each trial's curves between refreshes, so that a result is
// looked at once. Only a trial whose earlier results have been replaced is gone through again.
//
// It owns its data. Only one thread at a time may use it.
class PageMetrics {
 public:
  PageMetrics() = default;
  // Makes columns of these metrics alone.
  explicit PageMetrics(std::vector<std::string> only) : only_(std::move(only)) {}

  // Call it right after each fact has been applied to `state`.
  void observe(const ExperimentState& state, const Fact& fact);

  // Returns {"columns", "omitted"}, with the columns of the objectives and constraints first. Each
  // is a result of describe_curves.
  Value to_value(const ExperimentState& state);

 private:
  struct TrialCurves {
    std::size_t rows = 0;       // How many rows of the trial's history the curves cover.
    std::vector<Curve> curves;  // The leading metrics, and then the rest in order of appearance.
  };

  void add_new_rows(const Trial& trial, TrialCurves& known) const;

  std::vector<std::string> only_;
  std::vector<std::string> leading_;  // These metrics come first, even if no trial reports them.
  std::vector<TrialCurves> trials_;
};

}  // namespace waypost
