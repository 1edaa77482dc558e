#include "numeric/goal.h"

#include <algorithm>
#include <cfloat>

#include "base/json.h"

namespace waypost {
namespace {

std::vector<std::string> names_in(const Value& one_or_several) {
  return one_or_several.is_list() ? one_or_several.strings() : std::vector{one_or_several.string()};
}

std::vector<Objective> parse_objectives(const Value& metric, const Value& mode) {
  if (metric.is_null() || mode.is_null()) return {};
  const std::vector<std::string> metrics = names_in(metric);
  const std::vector<std::string> modes = names_in(mode);
  if (metrics.size() != modes.size()) {
    refuse("The metric is {} and the mode is {}. Give one mode for each metric, in the same order.",
           preview(metric), preview(mode));
  }
  if (metrics.empty()) refuse("The list of metrics is empty. Name at least one.");
  if (metrics.size() > Goal::kMaxObjectives) {
    refuse("A search takes {} objectives at most, not {}. Turn some into constraints.",
           Goal::kMaxObjectives, metrics.size());
  }
  std::vector<Objective> objectives;
  for (const std::string& name : metrics) {
    if (std::ranges::count(metrics, name) > 1)
      refuse("'{}' is an objective twice. Remove one.", name);
    objectives.push_back({name, parse_mode(modes[objectives.size()])});
  }
  return objectives;
}

Constraint parse_constraint(const Value& row) {
  const std::string& metric = item_at(row, 0).string();
  // An infinite bound on its own side is no bound.
  const auto bound = [&](std::size_t place, double none) -> std::optional<double> {
    const Value& given = item_at(row, place);
    if (given.is_null() || given.number() == none) return std::nullopt;
    if (std::isfinite(given.number())) return given.number();
    refuse("The constraint on '{}' has a bound of {}, which no value meets. Give a number or None.",
           metric, given.number());
  };
  Constraint constraint{metric, bound(1, -HUGE_VAL), bound(2, HUGE_VAL)};
  if (!constraint.low && !constraint.high) {
    refuse("The constraint on '{}' has no bound. Give a low one, a high one or both.", metric);
  }
  if (constraint.low && constraint.high && constraint.low > constraint.high) {
    refuse("The constraint on '{}' has a low bound of {}, above its high one of {}. Swap them.",
           metric, *constraint.low, *constraint.high);
  }
  return constraint;
}

}  // namespace

std::string Constraint::describe() const {
  if (low && high) return text("{} <= {} <= {}", *low, metric, *high);
  return low ? text("{} >= {}", metric, *low) : text("{} <= {}", metric, high.value_or(HUGE_VAL));
}

Goal Goal::parse(const Value& metric, const Value& mode, const Value& constraints) {
  Goal goal{.objectives = parse_objectives(metric, mode)};
  if (constraints.is_null()) return goal;
  if (constraints.list().size() > kMaxConstraints) {
    refuse("A search takes {} constraints at most, not {}. Report the worst of several as one.",
           kMaxConstraints, constraints.list().size());
  }
  for (const Value& row : constraints.list()) goal.constraints.push_back(parse_constraint(row));
  return goal;
}

std::vector<std::string> Goal::metrics() const {
  std::vector<std::string> names;
  names.reserve(objectives.size() + constraints.size());
  for (const Objective& each : objectives) names.push_back(each.metric);
  for (const Constraint& each : constraints) names.push_back(each.metric);
  return names;
}

std::size_t Goal::output_count() const {
  std::size_t count = objectives.size();
  for (const Constraint& each : constraints) count += each.low && each.high ? 2 : 1;
  return count;
}

std::vector<std::optional<double>> Goal::outputs(const Lookup& of_objective,
                                                 const Lookup& of_constraint) const {
  std::vector<std::optional<double>> all;
  for (const Objective& each : objectives) {
    std::optional<double>& value = all.emplace_back(of_objective(each.metric));
    if (value && each.mode == Mode::kMin) value = -*value;
  }
  for (const Constraint& each : constraints) {
    const std::optional<double> value = of_constraint(each.metric);
    const auto margin = [&](double bound, double side) -> std::optional<double> {
      if (!value) return std::nullopt;
      if (!std::isfinite(*value)) return NAN;
      const double share = side * (*value - bound) / (bound == 0 ? 1 : std::abs(bound));
      return std::clamp(share, -DBL_MAX, DBL_MAX);
    };
    if (each.low) all.push_back(margin(*each.low, 1));
    if (each.high) all.push_back(margin(*each.high, -1));
  }
  return all;
}

Standing Goal::standing(const Lookup& of_objective, const Lookup& of_constraint,
                        Unreported unreported) const {
  std::vector<double> values;
  for (const std::optional<double>& output : outputs(of_objective, of_constraint)) {
    const bool is_excused = values.size() >= objectives.size() && unreported == Unreported::kMet;
    values.push_back(output.value_or(is_excused ? 0 : NAN));
  }
  return Standing::of(values, objectives.size());
}

}  // namespace waypost
