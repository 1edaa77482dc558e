#include "views/page_metrics.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <unordered_map>

#include "base/base64.h"
#include "state/result_view.h"
#include "views/chart_axes.h"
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
constexpr std::size_t kMaxCurvePoints = 2000;
constexpr float kGap = std::numeric_limits<float>::quiet_NaN();

float to_float(double number) {
  return std::abs(number) <= std::numeric_limits<float>::max() ? static_cast<float>(number) : kGap;
}

std::vector<std::string> without_repeats(const std::vector<std::string>& names) {
  std::vector<std::string> distinct;
  for (const std::string& name : names) {
    if (std::ranges::find(distinct, name) == distinct.end()) distinct.push_back(name);
  }
  return distinct;
}

}  // namespace

void PageMetrics::Curve::add(const TrialResult& result, double value) {
  points.push_back(
      {static_cast<float>(result.iteration), to_float(result.total_seconds), to_float(value)});
  thinned.clear();
}

// Thinning keeps both ends and the extremes of each interval, so that a spike stays visible.
const std::vector<PageMetrics::Point>& PageMetrics::Curve::thinned_to(std::size_t limit) {
  if (points.size() <= limit) return points;
  if (!thinned.empty() && thinned_limit == limit) return thinned;
  const std::size_t intervals = (limit - 2) / 2;
  const std::span<const Point> inner = std::span(points).subspan(1, points.size() - 2);
  thinned_limit = limit;
  thinned = {points.front()};
  for (std::size_t i = 0; i < intervals; ++i) {
    const Point* low = &inner[inner.size() * i / intervals];
    const Point* high = low;
    const Point* const end = inner.data() + (inner.size() * (i + 1) / intervals);
    for (const Point* each = low; each != end; ++each) {
      if (each->value < low->value || std::isnan(low->value)) low = each;
      if (each->value > high->value || std::isnan(high->value)) high = each;
    }
    thinned.push_back(*std::min(low, high));
    if (low != high) thinned.push_back(*std::max(low, high));
  }
  thinned.push_back(points.back());
  return thinned;
}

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
    columns.push_back(describe_column(name, curves,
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
        curve.add(result, *number);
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
      if (const auto number = value.as_number()) curves[place->second].add(result, *number);
    });
  }
  for (std::size_t i = 0; i < curves.size(); ++i) {
    if (latest[i] != nullptr) curves[i].last = page_cell(*latest[i]);
  }
  known.rows = rows;
}

// `curves` has an entry for each trial, which is null if the trial lacks the metric.
Value PageMetrics::describe_column(std::string_view name, const std::vector<Curve*>& curves,
                                   std::size_t limit, std::optional<Mode> mode) {
  Value::List last;
  Value::List counts;
  std::vector<Point> points;
  std::vector<CurveExtent> extents;
  bool is_thinned = false;
  for (Curve* curve : curves) {
    const std::size_t first = points.size();
    if (curve != nullptr) {
      is_thinned = is_thinned || curve->points.size() > limit;
      CurveExtent& extent = extents.emplace_back();
      for (const Point& point : curve->thinned_to(limit)) {
        // A clone may go back to an earlier iteration, and no line should lead there.
        if (points.size() > first && point.iteration <= points.back().iteration) {
          points.push_back({point.iteration, point.seconds, kGap});
        }
        points.push_back(point);
        extent.add(point.value);
      }
    }
    last.push_back(curve != nullptr ? curve->last : Value());
    counts.emplace_back(points.size() - first);
  }
  const std::string_view bytes(reinterpret_cast<const char*>(points.data()),
                               std::span(points).size_bytes());
  Value column = Value::Map{{"name", name}};
  column.set("last", std::move(last));
  column.set("counts", std::move(counts));
  column.set("thinned", is_thinned);
  column.set("limit", limit);
  column.set("axes", curve_axes(extents, mode));
  column.set("points", to_base64(bytes));
  return column;
}

}  // namespace waypost
