#include "analysis/parameter_table.h"

#include <algorithm>

#include "base/json.h"
#include "search/model_places.h"
#include "search/parameters.h"
#include "search/space.h"
#include "state/summary.h"

namespace waypost {
namespace {

std::set<std::string> undescribed_paths(const ExperimentState& state, const Cube& cube) {
  std::set<std::string> paths;
  for (const Parameter& each : parameters_of(state.space())) {
    if (each.kind == Parameter::Kind::kComputed) paths.insert(each.path);
  }
  if (state.settings().stored["searcher"]["class"].is_string()) {
    for (const Trial& trial : state.trials()) {
      for (std::string& path : leaf_paths(last_config(trial))) paths.insert(std::move(path));
    }
  }
  std::erase_if(paths, [&](const std::string& path) {
    return std::ranges::any_of(cube.paths(), [&](const std::string& own) {
      return own == path || own.starts_with(path + "/") || path.starts_with(own + "/");
    });
  });
  return paths;
}

}  // namespace

ParameterTable::ParameterTable(const ExperimentState& state)
    : cube_(with_grids_as_choices(state.space())), axes_(cube_.axes()) {
  for (const Trial& trial : state.trials()) points_.push_back(cube_.locate(last_config(trial)));
  std::vector<std::string> paths = cube_.paths();
  for (const std::string& path : undescribed_paths(state, cube_))
    add_observed_axis(state, path, paths);
  const std::set<std::string> distinct(paths.begin(), paths.end());
  parameters_.assign(distinct.begin(), distinct.end());
  for (const std::string& path : paths) {
    parameter_by_axis_.push_back(static_cast<std::size_t>(
        std::ranges::lower_bound(parameters_, path) - parameters_.begin()));
  }
}

void ParameterTable::add_observed_axis(const ExperimentState& state, const std::string& path,
                                       std::vector<std::string>& paths) {
  // Numbers sort by their values, and all else by its text.
  using Key = std::pair<double, std::string>;
  std::vector<std::optional<Key>> keys;
  std::map<Key, double> levels;
  bool are_numbers = true;
  for (const Trial& trial : state.trials()) {
    std::optional<Key>& key = keys.emplace_back();
    // The first is far quicker, but does not look into lists.
    const Value& config = last_config(trial);
    const Value* value = config.is_map() ? config.find_nested(path) : nullptr;
    if (value == nullptr) value = find_parameter(config, path);
    if (value == nullptr) continue;
    const bool is_number = value->is_number() && std::isfinite(value->number());
    are_numbers = are_numbers && is_number;
    key = is_number ? Key(value->number(), "") : Key(0, to_json(*value));
    levels[*key];
  }
  if (levels.size() < 2) return;
  const Axis& axis = axes_.emplace_back(are_numbers ? Axis::ordinal(levels.size())
                                                    : Axis::categorical(levels.size()));
  for (double level = 0; auto& [key, coordinate] : levels) coordinate = axis.middle_of(level++);
  std::vector<double>& column = observed_.emplace_back();
  for (std::size_t trial = 0; const std::optional<Key>& key : keys) {
    column.push_back(points_[trial++].emplace_back(key ? levels[*key] : NAN));
  }
  std::ranges::sort(column, {}, [](double each) { return std::isnan(each) ? -1 : each; });
  paths.push_back(path);
}

Cube::Point ParameterTable::point_at(std::span<const double> quantiles) const {
  Cube::Point point;
  point.reserve(axes_.size());
  for (const std::size_t parameter : parameter_by_axis_) point.push_back(quantiles[parameter]);
  cube_.canonicalize(point);
  for (std::size_t axis = cube_.axes().size(); const std::vector<double>& column : observed_) {
    point[axis] =
        column[static_cast<std::size_t>(point[axis] * static_cast<double>(column.size()))];
    ++axis;
  }
  return point;
}

Value ParameterTable::value_at(const Cube::Point& point, std::size_t axis) const {
  if (axis >= cube_.axes().size()) return {};
  Cube::Point whole = point;
  std::ranges::replace_if(whole, [](double each) { return std::isnan(each); }, 0.5);
  const Value config = cube_.config(whole, 0, Random(0));
  const Value* value = find_parameter(config, cube_.paths()[axis]);
  return value != nullptr ? *value : Value();
}

GaussianProcess::Data ParameterTable::empty_data(std::size_t stages) const {
  return waypost::empty_data(axes_, stages);
}

GaussianProcess::Sample ParameterTable::sample_at(Cube::Point point) const {
  return waypost::sample_at(axes_, std::move(point));
}

}  // namespace waypost
