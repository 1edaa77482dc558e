#pragma once

#include <optional>
#include <string>
#include <vector>

#include "state/experiment_state.h"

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

  // Returns {"columns", "omitted"}, with the columns of the objectives and constraints first. A
  // column has its "name", each trial's "last" value, the "counts" of each trial's points, whether
  // any curve was "thinned" to the "limit", the curves' "axes" (see curve_axes), and the "points":
  // base64 of a float32 iteration, seconds and value for each.
  Value to_value(const ExperimentState& state);

 private:
  struct Point {
    float iteration = 0;
    float seconds = 0;
    float value = 0;
  };
  // One metric of one trial.
  struct Curve {
    std::string name;
    Value last;  // The latest value, as a cell of the page.
    std::vector<Point> points;
    std::vector<Point> thinned;  // It is empty until it is needed, and after a new point.
    std::size_t thinned_limit = 0;

    void add(const TrialResult& result, double value);
    const std::vector<Point>& thinned_to(std::size_t limit);
  };
  struct TrialCurves {
    std::size_t rows = 0;       // How many rows of the trial's history the curves cover.
    std::vector<Curve> curves;  // The leading metrics, and then the rest in order of appearance.
  };

  void add_new_rows(const Trial& trial, TrialCurves& known) const;
  static Value describe_column(std::string_view name, const std::vector<Curve*>& curves,
                               std::size_t limit, std::optional<Mode> mode);

  std::vector<std::string> only_;
  std::vector<std::string> leading_;  // These metrics come first, even if no trial reports them.
  std::vector<TrialCurves> trials_;
};

}  // namespace waypost
