#include "views/chart_data.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <ranges>

#include "analysis/importances.h"
#include "base/text.h"
#include "search/parameters.h"
#include "state/ranking.h"
#include "state/stop_reason.h"
#include "state/summary.h"
#include "views/chart_axes.h"
#include "views/page_metrics.h"
#include "views/safe_text.h"

namespace waypost {
namespace {

constexpr std::size_t kHoverWidth = 60;
constexpr std::size_t kMaxHoverParameters = 12;

using MetricValues = std::vector<std::optional<double>>;

// A trial that has yet to end may still report the metric that it lacks.
bool is_infeasible(const Trial& trial, const Goal& goal) {
  if (trial.history.empty()) return false;
  return trial.ended() ? !meets_constraints(trial, goal)
                       : breaks_constraint(trial, trial.history.back(), goal);
}

std::string_view class_of(const ExperimentState& state, const Trial& trial) {
  if (trial.status == TrialStatus::kError) return "failed";
  if (is_infeasible(trial, state.settings().goal)) return "infeasible";
  if (was_stopped_early(state, trial)) return "stopped";
  return trial.ended() ? "finished" : "unfinished";
}

std::string hover_text(const ExperimentState& state, const Trial& trial,
                       const PageParameters& parameters) {
  std::vector<std::string> lines = {text("<b>{}</b>", chart_text(trial_label(trial), kHoverWidth))};
  if (const Value reason = describe_stop(trial);
      reason.is_string() && was_stopped_early(state, trial)) {
    lines.push_back(chart_text(text("stopped early: {}", reason.string()), kHoverWidth));
  }
  if (is_infeasible(trial, state.settings().goal)) {
    for (const std::string& phrase : broken_constraints(trial, state.settings().goal)) {
      lines.push_back(chart_text(phrase, kHoverWidth));
    }
  }
  const Value& config = last_config(trial);
  for (const std::string& name : parameters.names()) {
    const Value* value = config.is_map() ? config.find_nested(name) : nullptr;
    if (value == nullptr || lines.size() > kMaxHoverParameters) continue;
    lines.push_back(chart_text(text("{}: {}", name, cell_text(page_cell(*value))), kHoverWidth));
  }
  return join(lines, "<br>");
}

std::vector<std::size_t> leaders_of(const ExperimentState& state) {
  const Goal& goal = state.settings().goal;
  if (goal.has_several_objectives()) return pareto_front(state, goal);
  if (goal.objectives.empty()) return {};
  const auto best = best_trial(state, goal.objectives.front(), "last", /*skip_infinite=*/true);
  return best ? std::vector{*best} : std::vector<std::size_t>();
}

Value describe_chart_trials(const ExperimentState& state, const PageParameters& parameters) {
  Value trials = Value::Map();
  std::map<std::string_view, Value::List> lists = {
      {"finished", {}}, {"unfinished", {}}, {"stopped", {}}, {"infeasible", {}},
      {"failed", {}},   {"index", {}},      {"label", {}},   {"hover", {}}};
  for (const Trial& trial : state.trials()) {
    lists[class_of(state, trial)].emplace_back(trial.index);
    lists["index"].emplace_back(trial.index);
    lists["label"].emplace_back(chart_text(trial_label(trial), kHoverWidth));
    lists["hover"].emplace_back(hover_text(state, trial, parameters));
  }
  for (auto& [key, list] : lists) trials.set(key, std::move(list));
  return trials;
}

Value parameter_axes(const ExperimentState& state, const PageParameters& parameters) {
  std::map<std::string, std::optional<bool>> is_log;
  for (const Parameter& each : parameters_of(state.space())) {
    if (each.kind == Parameter::Kind::kNumber) is_log[each.path] = each.is_log;
  }
  Value::List axes;
  for (const std::string& name : parameters.names()) {
    std::vector<const Value*> values;
    for (const Trial& trial : state.trials()) {
      const Value& config = last_config(trial);
      values.push_back(config.is_map() ? config.find_nested(name) : nullptr);
    }
    axes.push_back(parameter_axis(name, values, is_log[name]));
  }
  return axes;
}

// A metric without a direction is ranked as if higher were better.
void add_ranks(Value& axis, const MetricValues& values, std::optional<Mode> mode) {
  std::vector<std::size_t> ranked(values.size());
  std::iota(ranked.rbegin(), ranked.rend(), 0);  // The first trial wins a tie.
  std::ranges::stable_sort(ranked, {}, [&](std::size_t index) {
    return Score(values[index], mode.value_or(Mode::kMax));
  });
  const auto half = ranked.end() - static_cast<std::ptrdiff_t>((ranked.size() + 1) / 2);
  const auto tenth = ranked.end() - static_cast<std::ptrdiff_t>((ranked.size() + 9) / 10);
  const auto band = [&](const char* judged, const char* neutral, auto first, auto last) {
    return Value::Map{{"title", mode ? judged : neutral}, {"trials", Value::List(first, last)}};
  };
  axis.set("bands", Value::List{band("worse half", "lower half", ranked.begin(), half),
                                band("better half", "higher half", half, tenth),
                                band("best tenth", "highest tenth", tenth, ranked.end())});
  axis.set("ranked", Value::list_of(ranked));
  axis.set("prefers_low", mode == Mode::kMin);
}

// Returns the trials at which the best value improved, and the last trial, with its position.
Value best_so_far(const ExperimentState& state, const MetricValues& values, Mode mode,
                  const Value::List& positions) {
  Value::List trials;
  Value::List bests;
  Score best;
  for (const Trial& trial : state.trials()) {
    const Score score(values[trial.index], mode);
    if (score > best && meets_constraints(trial, state.settings().goal)) {
      best = score;
      trials.emplace_back(trial.index);
      bests.push_back(positions[trial.index]);
    } else if (!bests.empty() && trial.index + 1 == values.size()) {
      trials.emplace_back(trial.index);
      bests.push_back(bests.back());
    }
  }
  return trials.empty() ? Value() : Value::Map{{"trial", trials}, {"value", bests}};
}

// On other axes, some trials of the front look dominated.
std::string front_note(const std::vector<Objective>& objectives) {
  return chart_text(text("The front is that of {}.", join(Goal{objectives}.metrics(), ", ")),
                    2 * kHoverWidth);
}

Value metric_axes(const ExperimentState& state, const Value& columns,
                  const std::vector<std::size_t>& leaders) {
  const std::vector<Objective>& objectives = state.settings().goal.objectives;
  Value::List axes;
  for (const Value& column : columns.list()) {
    const std::string& name = column["name"].string();
    const auto objective = std::ranges::find(objectives, name, &Objective::metric);
    const bool is_objective = objective != objectives.end();
    if (!is_objective && column["points"].string().empty()) continue;
    MetricValues values;
    for (const Value& last : column["last"].list()) values.push_back(last.as_number());
    const std::optional<Mode> mode =
        is_objective ? objective->mode : state.settings().mode_of(name);
    Value axis = metric_axis(name, values, mode, leaders);
    add_ranks(axis, values, mode);
    axis.set("best_so_far",
             mode ? best_so_far(state, values, *mode, axis["position"].list()) : Value());
    // With this metric across, these are the steps that bound what a front of two has attained.
    const char* steps = objective == objectives.begin() ? "hv" : "vh";
    axis.set("front_steps", is_objective && objectives.size() == 2 ? Value(steps) : Value());
    axis.set("front_note",
             is_objective && objectives.size() == 2 ? Value() : Value(front_note(objectives)));
    axes.push_back(std::move(axis));
  }
  return axes;
}

const char* opening_chart(const ExperimentState& state) {
  if (state.settings().goal.has_several_objectives()) return "pareto";
  const auto has_curve = [](const Trial& trial) { return trial.history.size() > 1; };
  const bool is_tabular =
      state.count(TrialStatus::kTerminated) > 0 && std::ranges::none_of(state.trials(), has_curve);
  return is_tabular ? "history" : "curves";
}

}  // namespace

Value chart_data(const ExperimentState& state, const PageParameters& parameters,
                 const Value& columns) {
  const std::size_t objectives = state.settings().goal.objectives.size();
  const std::vector<std::size_t> leaders = leaders_of(state);
  Value trials = describe_chart_trials(state, parameters);
  trials.set("leaders", Value::list_of(leaders));
  trials.set("leaders_name", objectives > 1 ? "Pareto front" : "best");
  Value data = Value::Map{{"objectives", objectives}, {"opening", opening_chart(state)}};
  data.set("trials", std::move(trials));
  data.set("params", parameter_axes(state, parameters));
  data.set("metrics", metric_axes(state, columns, leaders));
  return data;
}

Value read_chart_data(const ExperimentState& state, std::vector<std::string> metrics) {
  Value columns = PageMetrics(std::move(metrics)).to_value(state).take("columns");
  Value data = chart_data(state, PageParameters(state), columns);
  data.set("columns", std::move(columns));
  return data;
}

Value chart_importances(const ExperimentState& state, const Objective& objective) {
  const Importances found = importances(state, objective);
  Value::List places;
  Value::List labels;
  Value::List shares;
  Value::List errors;
  for (const Importances::Share& each : std::views::reverse(found.shares)) {
    places.emplace_back(places.size());
    labels.emplace_back(chart_text(each.parameter, kHoverWidth));
    shares.emplace_back(each.share);
    errors.emplace_back(each.error);
  }
  const std::string trust =
      found.doubt().empty()
          ? text("The model explains {:.0f}% of its variance.", 100 * found.explained)
          : found.doubt();
  const std::string title =
      text("importance for {}<br>{}", chart_text(objective.metric, kHoverWidth),
           chart_text(found.problem.empty() ? trust : found.problem, kHoverWidth));
  return Value::Map{{"name", objective.metric}, {"title", title},   {"places", places},
                    {"labels", labels},         {"shares", shares}, {"errors", errors},
                    {"problem", found.problem}};
}

}  // namespace waypost
