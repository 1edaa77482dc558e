#include "views/run_metrics.h"

#include <algorithm>

#include "views/page_columns.h"
#include "views/safe_text.h"

namespace waypost {

void RunMetrics::Metric::add(const History::Report& report, double number) {
  if (report.step != open_step) {
    spread_over_step();
    first_of_step = curve.points.size();
    open_step = report.step;
  }
  curve.add(static_cast<double>(report.step), report.total_seconds, number);
}

// Where a step is an epoch and each batch reports, the points would otherwise lie on one vertical.
void RunMetrics::Metric::spread_over_step() {
  const std::size_t count = curve.points.size() - first_of_step;
  if (count < 2 || open_step == 0) return;
  for (std::size_t i = 1; i <= count; ++i) {
    const double part = static_cast<double>(i) / static_cast<double>(count);
    curve.points[first_of_step + i - 1].iteration =
        static_cast<float>(static_cast<double>(open_step - 1) + part);
  }
}

void RunMetrics::update(std::span<const History::Report> reports) {
  const auto identity = [](const History::Report& report) {
    return std::tuple(report.number, report.step, report.time);
  };
  if (seen_ > reports.size() ||
      (seen_ > 0 && identity(reports[seen_ - 1]) != identity(last_seen_))) {
    *this = {};
  }
  if (seen_ == reports.size()) return;
  std::vector<const Value*> newest(metrics_.size());
  std::string buffer;
  for (const History::Report& report : reports.subspan(seen_)) {
    visit_leaves(report.metrics, buffer, [&](const std::string& name, const Value& value) {
      const auto [place, is_new] = places_.try_emplace(name, metrics_.size());
      if (is_new) {
        metrics_.push_back({.curve = {.name = name, .may_go_back = false}});
        newest.push_back(nullptr);
      }
      Metric& metric = metrics_[place->second];
      newest[place->second] = &value;
      metric.step = report.step;
      if (const std::optional<double> number = value.as_number()) metric.add(report, *number);
    });
  }
  for (std::size_t i = 0; i < metrics_.size(); ++i) {
    if (newest[i] == nullptr) continue;
    metrics_[i].value = *newest[i];
    metrics_[i].curve.last = page_cell(*newest[i]);
    metrics_[i].spread_over_step();
  }
  seen_ = reports.size();
  last_seen_ = {reports.back().number, reports.back().step, reports.back().time};
}

Value RunMetrics::latest() const {
  Value::List described;
  for (const Metric& each : metrics_) {
    described.emplace_back(
        Value::Map{{"name", each.curve.name}, {"value", each.value}, {"step", each.step}});
  }
  return described;
}

Value RunMetrics::rows(std::span<const History::Report> reports) const {
  Value::List rows;
  std::string buffer;
  for (const History::Report& report : reports) {
    Value::List row{report.step, to_whole_microseconds(report.total_seconds),
                    report.time > 0 ? Value(report.time) : Value()};
    const std::size_t first = row.size();
    row.resize(first + metrics_.size());
    visit_leaves(report.metrics, buffer, [&](const std::string& name, const Value& value) {
      row[first + places_.at(name)] = value;
    });
    rows.emplace_back(std::move(row));
  }
  return rows;
}

Value RunMetrics::curves() {
  constexpr std::size_t kMaxCurves = 200;
  constexpr std::size_t kPointsOfAllCurves = 100'000;
  const auto numeric = static_cast<std::size_t>(std::ranges::count_if(
      metrics_, [](const Metric& each) { return !each.curve.points.empty(); }));
  const std::size_t shown = std::min(numeric, kMaxCurves);
  Value::List columns;
  for (Metric& each : metrics_) {
    if (each.curve.points.empty() || columns.size() == shown) continue;
    const std::size_t limit = std::min(kPointsOfAllCurves / shown, kMaxCurvePoints);
    columns.push_back(describe_curves(each.curve.name, {&each.curve}, limit, std::nullopt));
    columns.back().set("title", chart_text(each.curve.name));
  }
  Value described = Value::Map{{"omitted", numeric - shown}};
  described.set("columns", std::move(columns));
  return described;
}

}  // namespace waypost
