#include "views/page_metrics.h"

#include <algorithm>
#include <span>
#include <unordered_map>

#include "state/result_view.h"
#include "views/page_columns.h"

namespace waypost {
namespace {

// To keep the page quick, the more trials there are, the fewer metrics it shows.
constexpr std::size_t kMaxMetricCells = 200'000;
constexpr std::size_t kMinShownMetrics = 8;
constexpr std::size_t kMaxShownMetrics = 200;
// The first metric gets this many points over all trials, and the other metrics share as many.
constexpr std::size_t kPointBudget = 240'000;
constexpr std::size_t kMinCurvePoints = 4;

std::vector<std::string> without_repeats(const std::vector<std::string>& names) {
  std::vector<std::string> distinct;
  for (const std::string& name : names) {
    if (std::ranges::find(distinct, name) == distinct.end()) distinct.push_back(name);
  }
  return distinct;
}

}  // namespace

void PageMetrics::observe(const ExperimentState& state, const Fact& fact) {
  const std::optional<HistoryChange> change = history_change(state, fact);
  if (change && change->trial < trials_.size() &&
      change->unchanged_rows < trials_[change->trial].rows) {
    trials_[change->trial] = {};
  }
}

Value PageMetrics::to_value(const ExperimentState& state) {
  const std::vector<std::string> leading =
      without_repeats(only_.empty() ? state.settings().goal.metrics() : only_);
  if (std::exchange(leading_, leading) != leading) trials_.clear();
  trials_.resize(state.trials().size());
  for (const Trial& trial : state.trials()) add_new_rows(trial, trials_[trial.index]);

  const std::size_t trials = std::max<std::size_t>(trials_.size(), 1);
  const std::size_t max_shown = std::max(
      leading_.size(), std::clamp(kMaxMetricCells / trials, kMinShownMetrics, kMaxShownMetrics));
  std::unordered_map<std::string_view, std::size_t> places;
  std::vector<std::pair<std::string_view, std::vector<Curve*>>> shown;
  const auto place_of = [&](std::string_view name) {
    const auto [found, is_new] = places.try_emplace(name, places.size());
    if (is_new && shown.size() < max_shown) {
      shown.emplace_back(name, std::vector<Curve*>(trials_.size()));
    }
    return found->second;
  };
  for (const std::string& name : leading_) place_of(name);
  for (std::size_t trial = 0; trial < trials_.size(); ++trial) {
    for (Curve& curve : trials_[trial].curves) {
      const std::size_t place = place_of(curve.name);
      if (place < shown.size()) shown[place].second[trial] = &curve;
    }
  }

  Value::List columns;
  for (const auto& [name, curves] : shown) {
    const std::size_t share = kPointBudget / trials / (columns.empty() ? 1 : shown.size() - 1);
    columns.push_back(describe_curves(name, curves,
                                      std::clamp(share, kMinCurvePoints, kMaxCurvePoints),
                                      state.settings().mode_of(std::string(name))));
  }
  Value described = Value::Map();
  described.set("columns", std::move(columns));
  described.set("omitted", places.size() - shown.size());
  return described;
}

void PageMetrics::add_new_rows(const Trial& trial, TrialCurves& known) const {
  const std::size_t rows = trial.current_rows();
  if (rows <= known.rows) return;
  std::vector<Curve>& curves = known.curves;
  while (curves.size() < leading_.size()) curves.push_back({leading_[curves.size()]});
  std::unordered_map<std::string, std::size_t> places;
  for (const Curve& curve : curves) places.emplace(curve.name, places.size());
  std::vector<const Value*> latest(curves.size());

  std::string buffer;
  for (const TrialResult& result : std::span(trial.history).first(rows).subspan(known.rows)) {
    // A leading metric may be a counter, such as time_total_s, that the trial does not report.
    for (Curve& curve : std::span(curves).first(leading_.size())) {
      if (const auto number = ResultView(trial, result).number(curve.name)) {
        curve.add(static_cast<double>(result.iteration), result.total_seconds, *number);
        curve.last = *number;
      }
    }
    if (!only_.empty()) continue;
    visit_leaves(result.metrics, buffer, [&](const std::string& name, const Value& value) {
      const auto [place, is_new] = places.try_emplace(name, curves.size());
      if (place->second < leading_.size()) return;
      if (is_new) {
        curves.push_back({name});
        latest.push_back(nullptr);
      }
      latest[place->second] = &value;
      if (const auto number = value.as_number()) {
        curves[place->second].add(static_cast<double>(result.iteration), result.total_seconds,
                                  *number);
      }
    });
  }
  for (std::size_t i = 0; i < curves.size(); ++i) {
    if (latest[i] != nullptr) curves[i].last = page_cell(*latest[i]);
  }
  known.rows = rows;
}

}  // namespace waypost
