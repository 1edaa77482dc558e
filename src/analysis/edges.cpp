#include "analysis/findings.h"
#include "numeric/statistics.h"
#include "search/parameters.h"

namespace waypost {
namespace {

// The best trials must lie near the edge, and the models must agree that the last step towards it
// still gains.
std::optional<Advice> find_edge(const ParameterTable& table, std::size_t axis,
                                const GoodTrials& good) {
  constexpr std::size_t kLeaders = 3;
  constexpr double kNearEdge = 0.25;
  constexpr double kLastStep = 0.1;
  constexpr double kLeastGain = 0.05;  // In deviations of the trials' values.
  const Axis& shape = table.axes()[axis];
  if (!shape.ordered || (shape.is_discrete() && shape.levels < 3) ||
      std::isnan(table.point(good.best.front()->trial)[axis])) {
    return std::nullopt;
  }
  std::vector<Cube::Point> leaders;
  std::vector<double> coordinates;
  for (const Outcome* each : std::span(good.best).first(std::min(good.best.size(), kLeaders))) {
    const Cube::Point& point = table.point(each->trial);
    if (!std::isnan(point[axis])) coordinates.push_back(leaders.emplace_back(point)[axis]);
  }
  const bool is_upper = coordinates.front() > 0.5;
  const double edge = shape.snap(is_upper ? 1 - 0x1p-53 : 0);
  const double inward = is_upper ? -1 : 1;
  double inner = shape.snap(edge + inward * kLastStep);
  if (inner == edge) inner = shape.middle_of(shape.level_at(edge) + inward);
  const bool is_coarse = shape.is_discrete() && shape.levels <= 1 / kLastStep;
  if (std::abs(coordinates.front() - edge) > (is_coarse ? 0 : 1.5 * kLastStep) ||
      std::abs(median_of(coordinates) - edge) > std::max(kNearEdge, std::abs(inner - edge))) {
    return std::nullopt;
  }

  std::vector<GaussianProcess::Sample> at_edge;
  std::vector<GaussianProcess::Sample> within;
  for (Cube::Point& point : leaders) {
    point[axis] = inner;
    within.push_back(table.sample_at(point));
    point[axis] = edge;
    at_edge.push_back(table.sample_at(point));
  }
  std::vector<double> gains;
  for (const ResponseModels::Model& model : good.models.models()) {
    gains.push_back(mean_of(model(at_edge)) - mean_of(model(within)));
  }
  const Value bound = table.value_at(leaders.front(), axis);
  if (mean_of(gains) < std::max(kLeastGain, jackknife_error(gains)) || !bound.is_number())
    return std::nullopt;
  const std::string& parameter = table.parameters()[table.parameter_of(axis)];
  return Advice{
      "edge", parameter,
      text("The best values of {} lie at the {} edge of its range, {:.4g}. If it can go {}, widen "
           "the range.",
           parameter, is_upper ? "upper" : "lower", bound.number(), is_upper ? "higher" : "lower")};
}

}  // namespace

std::vector<Advice> find_edges(const ExperimentState& state, const ParameterTable& table,
                               const GoodTrials& good) {
  std::vector<Advice> found;
  if (good.best.size() < 2 || !good.analysis.importances.doubt().empty()) return found;
  std::set<std::string> unbounded;
  for (const Parameter& each : parameters_of(state.space())) {
    if (each.kind == Parameter::Kind::kNumber && !each.low) unbounded.insert(each.path);
  }
  for (std::size_t axis = 0; axis < table.axes().size(); ++axis) {
    if (unbounded.contains(table.parameters()[table.parameter_of(axis)])) continue;
    if (std::optional<Advice> edge = find_edge(table, axis, good))
      found.push_back(std::move(*edge));
  }
  return found;
}

}  // namespace waypost
