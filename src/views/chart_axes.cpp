#include "views/chart_axes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/text.h"
#include "numeric/metric_names.h"
#include "views/chart_scale.h"
#include "views/page_columns.h"
#include "views/safe_text.h"

namespace waypost {
namespace {

constexpr std::size_t kLabelWidth = 18;
constexpr std::size_t kTitleWidth = 28;
constexpr std::size_t kMaxCategoryTicks = 24;
// A parameter's own values are its ticks if they are all this far apart on the axis.
constexpr double kLeastTickGap = 0.08;
constexpr std::size_t kMaxUnevenValues = 8;
constexpr int kTickDigits = 12;
constexpr double kContourCells = 20;
constexpr double kUnsetHeight = -0.16;
constexpr double kOffScaleMargin = 0.08;
constexpr double kCurveMargin = 0.04;
constexpr double kJitterWidth = 0.4;

// Four digits place a point to within a pixel, and keep the page's data short.
double rounded_height(double height) { return std::round(height * 1e4) / 1e4; }

// The parts that all axes have.
class AxisParts {
 public:
  void add_trial(double position, double height) {
    positions_.emplace_back(position);
    heights_.emplace_back(rounded_height(height));
  }
  void add_unset_trial(std::string_view meaning) {
    positions_.emplace_back();
    heights_.emplace_back(kUnsetHeight);
    if (!std::exchange(has_unset_, true)) add_tick(kUnsetHeight, std::string(meaning));
  }
  void add_tick(double height, std::string label) {
    ticks_.emplace_back(Value::Map{{"height", rounded_height(height)}, {"text", std::move(label)}});
  }
  void add_ticks(const ChartScale& scale, const std::vector<double>& ticks) {
    for (const double tick : ticks) {
      add_tick(scale.fraction_of(tick), chart_number(tick, kTickDigits));
    }
  }
  Value to_value(const std::string& name, Value layout) && {
    Value axis = Value::Map{{"name", name},
                            {"title", chart_text(name, kTitleWidth)},
                            {"label", chart_text(name, kLabelWidth)},
                            {"ticks", ticks_}};
    layout.set("title", Value::Map{{"text", axis["title"]}});
    axis.set("layout", std::move(layout));
    axis.set("position", std::move(positions_));
    axis.set("height", std::move(heights_));
    return axis;
  }

 private:
  Value::List positions_;
  Value::List heights_;
  Value::List ticks_;
  bool has_unset_ = false;
};

Value layout_with_ticks(const ChartScale& scale, const std::vector<double>& ticks) {
  Value::List labels;
  for (const double tick : ticks) labels.emplace_back(chart_number(tick, kTickDigits));
  return Value::Map{{"type", scale.is_log ? "log" : "linear"},
                    {"tickvals", Value::list_of(ticks)},
                    {"ticktext", labels}};
}

// Plotly's own ticks follow a zoom, but on a log axis it puts a bare "2" and "5" between powers.
Value numeric_layout(const ChartScale& scale, const std::vector<double>& ticks) {
  return scale.is_log ? layout_with_ticks(scale, ticks) : Value::Map{{"type", "linear"}};
}

// Orders numbers by their value, ahead of everything else in the order of its text.
std::pair<double, std::string> category_of(const Value& value) {
  const double last = std::numeric_limits<double>::infinity();
  const Value cell = page_cell(value);
  return {cell.is_number() && !std::isnan(cell.number()) ? cell.number() : last, cell_text(cell)};
}

Value category_axis(const std::string& name, std::span<const Value* const> values) {
  std::map<std::pair<double, std::string>, double> places;
  std::vector<const double*> place_of_trial;
  for (const Value* value : values) {
    place_of_trial.push_back(value != nullptr ? &places[category_of(*value)] : nullptr);
  }
  const ChartScale scale{0, static_cast<double>(places.size()) - 1};
  const std::size_t step = (places.size() + kMaxCategoryTicks - 1) / kMaxCategoryTicks;
  AxisParts parts;
  Value::List tick_values;
  Value::List tick_labels;
  std::size_t next = 0;
  for (auto& [category, place] : places) {
    place = static_cast<double>(next);
    if (next++ % step != 0) continue;
    tick_values.emplace_back(place);
    tick_labels.emplace_back(chart_text(category.second, kLabelWidth));
    parts.add_tick(scale.fraction_of(place), tick_labels.back().string());
  }
  Value::List cells;
  for (const double* place : place_of_trial) {
    if (place == nullptr) {
      parts.add_unset_trial("not set");
    } else {
      // Steps of the golden ratio spread a category's trials evenly, so that few hide each other.
      const double jitter = std::fmod(static_cast<double>(cells.size()) * 0.618034, 1.0) - 0.5;
      parts.add_trial(rounded_height(*place + (kJitterWidth * jitter)), scale.fraction_of(*place));
    }
    cells.push_back(place != nullptr ? Value(*place) : Value());
  }
  Value axis =
      std::move(parts).to_value(name, Value::Map{{"type", "linear"},
                                                 {"tickvals", tick_values},
                                                 {"ticktext", tick_labels},
                                                 {"range", Value::List{-0.5, scale.high + 0.5}}});
  axis.set("cell", std::move(cells));
  axis.set("is_category", true);
  return axis;
}

Value number_axis(const std::string& name, std::span<const Value* const> values,
                  const std::vector<double>& numbers, std::optional<bool> is_log) {
  const auto [low, high] = std::ranges::minmax(numbers);
  const ChartScale scale{low, high, low > 0 && (is_log ? *is_log : suits_log_scale(numbers))};
  const bool are_whole = std::ranges::all_of(numbers, [](double x) { return x == std::floor(x); });
  const std::set<double> distinct(numbers.begin(), numbers.end());
  const bool is_grid = static_cast<double>(distinct.size()) <= kContourCells;
  const bool are_apart =
      std::ranges::adjacent_find(distinct, [&](double first, double second) {
        return scale.fraction_of(second) - scale.fraction_of(first) < kLeastTickGap;
      }) == distinct.end();
  // As with 0, 0.0001 and 0.01, which no scale can tell apart.
  if (!are_apart && low <= 0 && distinct.size() <= kMaxUnevenValues &&
      distinct.size() < numbers.size()) {
    return category_axis(name, values);
  }
  const bool are_own_ticks = are_apart && (are_whole || distinct.size() < numbers.size());
  const std::vector<double> ticks = are_own_ticks
                                        ? std::vector<double>(distinct.begin(), distinct.end())
                                        : scale.ticks(are_whole);
  AxisParts parts;
  parts.add_ticks(scale, ticks);
  Value::List cells;
  for (const Value* value : values) {
    if (value == nullptr) {
      parts.add_unset_trial("not set");
      cells.emplace_back();
      continue;
    }
    const double fraction = scale.fraction_of(value->number());
    parts.add_trial(value->number(), fraction);
    cells.emplace_back(is_grid
                           ? value->number()
                           : scale.value_at(std::round(fraction * kContourCells) / kContourCells));
  }
  Value axis = std::move(parts).to_value(
      name, are_own_ticks ? layout_with_ticks(scale, ticks) : numeric_layout(scale, ticks));
  axis.set("cell", std::move(cells));
  axis.set("is_category", false);
  return axis;
}

// Returns the range of the ordinary values. Only the worse side is cut, so the best always shows.
ChartScale ordinary_range(std::vector<double> lows, std::vector<double> highs,
                          std::optional<Mode> mode, bool is_log, ChartValues kind) {
  ChartScale range{std::ranges::min(lows), std::ranges::max(highs), is_log};
  const auto limit = [&](std::vector<double>& values, double start, double sign) {
    const auto along = [&](double value) { return sign * (is_log ? std::log10(value) : value); };
    std::vector<double> distances(values.size());
    std::ranges::transform(values, distances.begin(), along);
    const double last = largest_ordinary(distances, along(start), kind);
    return values[static_cast<std::size_t>(std::ranges::find(distances, last) - distances.begin())];
  };
  if (mode != Mode::kMax) range.high = limit(highs, range.low, 1);
  if (mode != Mode::kMin) range.low = std::min(limit(lows, range.high, -1), range.high);
  return range;
}

Value clipped_layout(const ChartScale& range) {
  return Value::Map{
      {"autorangeoptions", Value::Map{{"clipmin", range.value_at(-kCurveMargin)},
                                      {"clipmax", range.value_at(1 + kCurveMargin)}}}};
}

}  // namespace

Value parameter_axis(const std::string& name, std::span<const Value* const> values,
                     std::optional<bool> is_log) {
  std::vector<double> numbers;
  for (const Value* value : values) {
    if (value == nullptr) continue;
    if (!page_cell(*value).is_number() || !std::isfinite(value->number())) {
      return category_axis(name, values);
    }
    numbers.push_back(value->number());
  }
  return numbers.empty() ? category_axis(name, values) : number_axis(name, values, numbers, is_log);
}

Value metric_axis(const std::string& name, std::span<const std::optional<double>> values,
                  std::optional<Mode> mode, std::span<const std::size_t> leaders) {
  const auto is_finite = [](std::optional<double> value) { return value && std::isfinite(*value); };
  std::vector<double> numbers;
  for (const std::optional<double> value : values) {
    if (is_finite(value)) numbers.push_back(*value);
  }
  ChartScale scale;
  if (!numbers.empty())
    scale =
        ordinary_range(numbers, numbers, mode, suits_log_scale(numbers), ChartValues::kLastValues);
  for (const std::size_t leader : leaders) {
    if (!is_finite(values[leader])) continue;
    scale.low = std::min(scale.low, *values[leader]);
    scale.high = std::max(scale.high, *values[leader]);
  }
  // The margin needs a range to be a share of.
  ChartScale wide = scale;
  if (scale.low == scale.high) wide = {scale.low - 1, scale.high + 1};

  AxisParts parts;
  const std::vector<double> ticks = scale.ticks(/*are_whole=*/false);
  if (!numbers.empty()) parts.add_ticks(scale, ticks);
  Value::List texts;
  Value::List off_scale;
  std::set<double> marked_heights;
  // NaN must not look like a good value, so without a mode the name decides where it goes.
  const bool is_high_worse = (mode ? mode : usual_mode(name)) == Mode::kMin;
  for (const std::optional<double> value : values) {
    if (!value) {
      parts.add_unset_trial("no value");
    } else if (*value >= scale.low && *value <= scale.high) {
      parts.add_trial(*value, scale.fraction_of(*value));
    } else {
      const bool is_above = is_finite(value) ? *value > scale.high : is_high_worse;
      const double height = is_above ? 1 + kOffScaleMargin : -kOffScaleMargin;
      if (marked_heights.insert(height).second) parts.add_tick(height, "off scale");
      parts.add_trial(wide.value_at(height), height);
      off_scale.emplace_back(texts.size());
    }
    texts.emplace_back(value ? chart_number(*value) : "");
  }
  Value axis = std::move(parts).to_value(name, numeric_layout(scale, ticks));
  axis.set("text", std::move(texts));
  axis.set("off_scale", std::move(off_scale));
  return axis;
}

void CurveExtent::add(double value) {
  if (!std::isfinite(value)) return;
  low = std::min(low, value);
  high = std::max(high, value);
}

Value curve_axes(std::span<const CurveExtent> extents, std::optional<Mode> mode) {
  Value axes = Value::Map();
  for (const bool is_log : {false, true}) {
    std::vector<double> lows;
    std::vector<double> highs;
    for (const CurveExtent& extent : extents) {
      if (extent.low > extent.high || (is_log && extent.low <= 0)) continue;
      lows.push_back(extent.low);
      highs.push_back(extent.high);
    }
    const ChartScale range =
        lows.empty() ? ChartScale()
                     : ordinary_range(lows, highs, mode, is_log, ChartValues::kCurvePeaks);
    std::size_t cut = 0;
    for (std::size_t i = 0; i < lows.size(); ++i) {
      if (lows[i] < range.low || highs[i] > range.high) ++cut;
    }
    Value layout = cut > 0 ? clipped_layout(range) : Value::Map();
    layout.set("type", is_log ? "log" : "linear");
    axes.set(is_log ? "log" : "linear",
             Value::Map{
                 {"layout", layout}, {"cut", cut}, {"range", Value::List{range.low, range.high}}});
  }
  return axes;
}

std::string chart_number(double number, int digits) {
  if (std::isnan(number)) return "NaN";
  if (number == std::floor(number) && std::abs(number) < 1e9) return text("{:.0f}", number + 0.0);
  return text("{:.{}g}", number, digits);
}

std::string cell_text(const Value& cell) {
  if (cell.is_string()) return cell.string().empty() ? R"("")" : cell.string();
  if (cell.is_integer()) return text("{}", cell.integer());
  if (cell.is_float()) return chart_number(cell.number());
  if (cell.is_bool()) return cell.boolean() ? "true" : "false";
  return "None";
}

}  // namespace waypost
