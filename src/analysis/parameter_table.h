#pragma once

#include "numeric/gaussian_process.h"
#include "search/cube.h"
#include "state/experiment_state.h"

namespace waypost {

// The configs of an experiment's trials, as points in the cube of its space. Values that the space
// does not describe, as from a sample_from or a searcher in Python, get further axes, on which the
// values that occurred are spread evenly. It copies what it needs from the state, and is immutable.
class ParameterTable {
 public:
  explicit ParameterTable(const ExperimentState& state);

  const std::vector<Axis>& axes() const { return axes_; }
  bool has_observed_axes() const { return !observed_.empty(); }
  // The paths of the parameters, in order. Each has one axis or several.
  const std::vector<std::string>& parameters() const { return parameters_; }
  std::size_t parameter_of(std::size_t axis) const { return parameter_by_axis_[axis]; }
  const Cube::Point& point(std::size_t trial) const { return points_[trial]; }
  // Returns the point at a quantile of each parameter.
  Cube::Point point_at(std::span<const double> quantiles) const;
  // Returns the value that a point gives an axis, or null if the space does not describe it.
  Value value_at(const Cube::Point& point, std::size_t axis) const;

  GaussianProcess::Data empty_data(std::size_t stages) const;
  GaussianProcess::Sample sample_at(Cube::Point point) const;

 private:
  void add_observed_axis(const ExperimentState& state, const std::string& path,
                         std::vector<std::string>& paths);

  Cube cube_;
  std::vector<Axis> axes_;
  std::vector<std::string> parameters_;
  std::vector<std::size_t> parameter_by_axis_;
  std::vector<Cube::Point> points_;            // By trial.
  std::vector<std::vector<double>> observed_;  // The sorted coordinates of each further axis.
};

}  // namespace waypost
