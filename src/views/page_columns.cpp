#include "views/page_columns.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <unordered_map>

#include "base/base64.h"
#include "base/json.h"
#include "state/result_view.h"

namespace waypost {
namespace {

constexpr std::int64_t kLargestExactInteger = (std::int64_t{1} << 53) - 1;
constexpr std::size_t kLongestCell = 300;
constexpr std::size_t kMaxMetricCells = 200'000;
constexpr std::size_t kFewestMetrics = 8;
constexpr std::size_t kMostMetrics = 200;
// For the first metric, and again for all the others together.
constexpr std::size_t kPointBudget = 240'000;
constexpr std::size_t kFewestPoints = 4;
constexpr std::size_t kMostPoints = 2000;

std::string spelled(const Value& value) {
  const std::string_view tag = value.tag();
  if (tag == "$tuple") return spelled(value.payload());
  if (!tag.empty() && value.payload().is_map() && value.payload()["repr"].is_string()) {
    return value.payload()["repr"].string();
  }
  if (!tag.empty()) return tag == "$int" ? value.payload().string() : text("<{}>", tag.substr(1));
  std::vector<std::string> parts;
  if (value.is_list()) {
    for (const Value& item : value.list()) parts.push_back(spelled(item));
    return text("[{}]", join(parts, ", "));
  }
  if (value.is_map()) {
    for (const auto& [key, item] : value.map()) parts.push_back(text("{}: {}", key, spelled(item)));
    return text("{{{}}}", join(parts, ", "));
  }
  return value.is_float() ? text("{}", value.number()) : to_json(value);
}

// `path` is a buffer, since a million results would otherwise build a string for each leaf.
template <class Visit>
void visit_leaves(const Value& map, std::string& path, const Visit& visit) {
  if (!map.is_map()) return;
  const std::size_t prefix = path.size();
  for (const auto& [key, value] : map.map()) {
    path += key;
    if (value.is_map() && value.tag().empty() && !value.map().empty()) {
      path += '/';
      visit_leaves(value, path, visit);
    } else {
      visit(path, value);
    }
    path.resize(prefix);
  }
}

struct Point {
  float iteration = 0;
  float seconds = 0;
  float value = 0;
};

float narrowed(double number) {
  return std::abs(number) <= std::numeric_limits<float>::max()
             ? static_cast<float>(number)
             : std::numeric_limits<float>::quiet_NaN();
}

// Keeps both ends and each stretch's extremes, so that a spike stays visible.
void thin(std::vector<Point>& curve, std::size_t limit) {
  const std::size_t stretches = (limit - 2) / 2;
  const std::span<const Point> inner = std::span(curve).subspan(1, curve.size() - 2);
  std::vector<Point> kept{curve.front()};
  for (std::size_t i = 0; i < stretches; ++i) {
    const Point* low = &inner[inner.size() * i / stretches];
    const Point* high = low;
    const Point* const end = inner.data() + (inner.size() * (i + 1) / stretches);
    for (const Point* each = low; each != end; ++each) {
      if (each->value < low->value || std::isnan(low->value)) low = each;
      if (each->value > high->value || std::isnan(high->value)) high = each;
    }
    kept.push_back(*std::min(low, high));
    if (low != high) kept.push_back(*std::max(low, high));
  }
  kept.push_back(curve.back());
  curve = std::move(kept);
}

class MetricColumn {
 public:
  MetricColumn(std::string name, std::size_t limit) : name_(std::move(name)), limit_(limit) {}

  void add(const TrialResult& result, const Value& value) {
    latest_ = value;
    if (const std::optional<double> number = value.as_number()) {
      curve_.push_back({static_cast<float>(result.iteration), narrowed(result.total_seconds),
                        narrowed(*number)});
    }
  }

  void end_trial() {
    if (curve_.size() > limit_) {
      thin(curve_, limit_);
      thinned_ = true;
    }
    last_.push_back(page_cell(std::exchange(latest_, {})));
    counts_.emplace_back(curve_.size());
    if (!curve_.empty()) {
      points_.append(reinterpret_cast<const char*>(curve_.data()), curve_.size() * sizeof(Point));
    }
    curve_.clear();
  }

  Value to_value() const {
    return Value::Map{{"name", name_},       {"last", last_},   {"counts", counts_},
                      {"thinned", thinned_}, {"limit", limit_}, {"points", to_base64(points_)}};
  }

 private:
  std::string name_;
  std::size_t limit_;
  Value latest_;
  std::vector<Point> curve_;
  Value::List last_;
  Value::List counts_;
  std::string points_;
  bool thinned_ = false;
};

// In the order in which they were first reported, after the objective.
std::vector<std::string> metric_names(const ExperimentState& state) {
  std::vector<std::string> names;
  std::unordered_map<std::string, bool> seen;
  const auto note = [&](const std::string& name, const Value& /*value*/) {
    if (seen.try_emplace(name).second) names.push_back(name);
  };
  if (state.settings().objective) note(state.settings().objective->metric, {});
  std::string path;
  for (const Trial& trial : state.trials()) {
    for (const TrialResult& result : trial.history) visit_leaves(result.metrics, path, note);
  }
  return names;
}

}  // namespace

Value page_cell(const Value& value) {
  const bool is_inexact = value.is_integer() && (value.integer() > kLargestExactInteger ||
                                                 value.integer() < -kLargestExactInteger);
  if (!is_inexact && !value.is_string() && !value.is_list() && !value.is_map()) return value;
  std::string words = value.is_string() ? value.string() : spelled(value);
  if (words.size() <= kLongestCell) return words;
  std::size_t cut = kLongestCell;
  while (cut > 0 && (static_cast<unsigned char>(words[cut]) & 0xC0U) == 0x80U) --cut;
  return words.substr(0, cut) + "...";
}

PageParameters::PageParameters(const ExperimentState& state) {
  struct Leaf {
    std::string path;
    const Value* first = nullptr;
    std::size_t matches = 0;
  };
  std::vector<Leaf> leaves;
  std::unordered_map<std::string, std::size_t> places;
  std::size_t configs = 0;
  std::string buffer;
  for (const Trial& trial : state.trials()) {
    for (const Generation& generation : trial.generations) {
      ++configs;
      visit_leaves(generation.config, buffer, [&](const std::string& path, const Value& value) {
        const auto [place, is_new] = places.try_emplace(path, leaves.size());
        if (is_new) leaves.push_back({path, &value});
        Leaf& leaf = leaves[place->second];
        if (*leaf.first == value) ++leaf.matches;
      });
    }
  }
  for (const Leaf& leaf : leaves) {
    if (leaf.matches == configs) {
      constants_.emplace_back(Value::List{leaf.path, page_cell(*leaf.first)});
    } else {
      varying_.push_back(leaf.path);
    }
  }
}

Value PageParameters::cells(const Value& config) const {
  Value::List row;
  for (const std::string& path : varying_) {
    const Value* value = config.is_map() ? config.find_nested(path) : nullptr;
    row.push_back(value != nullptr ? page_cell(*value) : Value());
  }
  return row;
}

Value page_metrics(const ExperimentState& state) {
  const std::size_t trials = std::max<std::size_t>(state.trials().size(), 1);
  const std::vector<std::string> names = metric_names(state);
  const std::size_t shown =
      std::min(names.size(), std::clamp(kMaxMetricCells / trials, kFewestMetrics, kMostMetrics));
  std::vector<MetricColumn> columns;
  std::unordered_map<std::string, std::size_t> places;
  for (std::size_t i = 0; i < shown; ++i) {
    const std::size_t share = kPointBudget / trials / (i == 0 ? 1 : shown - 1);
    columns.emplace_back(names[i], std::clamp(share, kFewestPoints, kMostPoints));
    places[names[i]] = i;
  }
  // The objective may be a counter, such as time_total_s, that no trial reports.
  const std::optional<Objective>& objective = state.settings().objective;
  if (objective) places.erase(objective->metric);
  std::string buffer;
  for (const Trial& trial : state.trials()) {
    const std::size_t rows = std::min(trial.current_rows(), trial.history.size());
    for (const TrialResult& result : std::span(trial.history).first(rows)) {
      if (objective) {
        const std::optional<double> score = ResultView(trial, result).number(objective->metric);
        if (score) columns.front().add(result, *score);
      }
      visit_leaves(result.metrics, buffer, [&](const std::string& path, const Value& value) {
        const auto place = places.find(path);
        if (place != places.end()) columns[place->second].add(result, value);
      });
    }
    for (MetricColumn& column : columns) column.end_trial();
  }
  Value::List described;
  for (const MetricColumn& column : columns) described.push_back(column.to_value());
  return Value::Map{{"columns", std::move(described)}, {"omitted", names.size() - shown}};
}

}  // namespace waypost
