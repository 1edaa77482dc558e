#include "analysis/advice.h"

#include "analysis/findings.h"
#include "analysis/noise.h"
#include "numeric/statistics.h"
#include "numeric/warp.h"
#include "state/ranking.h"

namespace waypost {
namespace {

constexpr std::size_t kLeastAdvisedTrials = 10;
constexpr std::string_view kSearchOn = "Raise num_samples or the budget, and run it again.";

GaussianProcess::Data squeezed(GaussianProcess::Data data) {
  std::vector<double> scores;
  scores.reserve(data.samples.size());
  for (const GaussianProcess::Sample& each : data.samples) scores.push_back(each.values.front());
  const Warp warp(std::move(scores));
  for (GaussianProcess::Sample& each : data.samples)
    each.values.front() = warp(each.values.front());
  return data;
}

bool is_in_last_fifth(const ExperimentState& state, std::size_t trial) {
  return 5 * trial >= 4 * state.trials().size();
}

// More trials would then only repeat these.
bool has_tried_every_config(const ExperimentState& state, const ParameterTable& table) {
  double configs = 1;
  for (const Axis& axis : table.axes()) configs *= axis.is_discrete() ? axis.levels : HUGE_VAL;
  if (table.has_observed_axes() || configs > static_cast<double>(state.trials().size()))
    return false;
  std::set<std::vector<double>> tried;
  for (const Trial& trial : state.trials())
    tried.insert(table.sample_at(table.point(trial.index)).place);
  return static_cast<double>(tried.size()) >= configs;
}

std::optional<Advice> find_late_gain(const ExperimentState& state, const Objective& objective,
                                     std::span<const Outcome* const> best, const Noise& noise) {
  constexpr double kLeastGain =
      0.02;  // As a share of the gap between the first trials and the best.
  const auto earlier = std::ranges::find_if(
      best, [&](const Outcome* each) { return !is_in_last_fifth(state, each->trial); });
  if (earlier == best.begin() || earlier == best.end()) return std::nullopt;
  std::vector<const Outcome*> first(std::min(best.size(), kLeastAdvisedTrials));
  std::ranges::partial_sort_copy(best, first, {}, &Outcome::trial, &Outcome::trial);
  std::vector<double> usual;
  usual.reserve(first.size());
  for (const Outcome* each : first) usual.push_back(each->scores.back());
  const double now = best.front()->scores.back();
  const double before = (*earlier)->scores.back();
  if (now - before <= std::max(2 * noise.deviation, kLeastGain * (now - median_of(usual))))
    return std::nullopt;
  const double sign = objective.mode == Mode::kMax ? 1 : -1;
  return Advice{
      "improving",
      {},
      text("The search was still improving: its last fifth took {} from {:.4g} to {:.4g}. {}",
           objective.metric, sign * before, sign * now, kSearchOn)};
}

std::optional<Advice> find_late_front(const ExperimentState& state,
                                      const std::vector<Objective>& objectives) {
  constexpr double kLateShare = 0.4;
  const auto front = pareto_front(state, {objectives, state.settings().goal.constraints});
  const auto late = std::ranges::count_if(
      front, [&](std::size_t trial) { return is_in_last_fifth(state, trial); });
  if (state.trials().size() < kLeastAdvisedTrials || late < 3 ||
      static_cast<double>(late) < kLateShare * static_cast<double>(front.size())) {
    return std::nullopt;
  }
  return Advice{"improving",
                {},
                text("The search was still improving: {} of the front's {} trials are among the "
                     "last fifth. {}",
                     late, front.size(), kSearchOn)};
}

std::optional<Advice> find_ties(const Objective& objective, std::span<const Outcome* const> best,
                                const Noise& noise) {
  const auto ties = std::ranges::count_if(best, [&](const Outcome* each) {
    return best.front()->scores.back() - each->scores.back() < 2 * noise.deviation;
  });
  if (ties < 2) return std::nullopt;
  return Advice{
      "noise",
      {},
      text("The best {} trials are within noise of each other: {} varies by about {:.2g} {}. "
           "Take the cheapest, or run them again with several seeds.",
           ties, objective.metric, noise.deviation, noise.source)};
}

Value describe_importances(const Objective& objective, const Importances& importances) {
  Value::Map row{{"metric", objective.metric}, {"mode", mode_name(objective.mode)}};
  const Value found = importances.describe();
  row.insert(row.end(), found.map().begin(), found.map().end());
  return row;
}

}  // namespace

GoodTrials::GoodTrials(const ExperimentState& state, const MetricAnalysis& whole)
    : analysis(whole), models(squeezed(whole.finals.data)) {
  for (const Outcome& each : analysis.outcomes) {
    const bool counts = each.is_whole && !std::isnan(each.scores.back());
    if (counts && meets_constraints(state.trial(each.trial), state.settings().goal))
      best.push_back(&each);
  }
  std::ranges::stable_sort(best, std::greater(),
                           [](const Outcome* each) { return each->scores.back(); });
}

Value explain(const ExperimentState& state, const std::vector<Objective>& objectives) {
  const ParameterTable table(state);
  const bool may_improve = !has_tried_every_config(state, table);
  IdleParameters idle(state, table);
  Value::List described;
  Value::List advice;
  const auto add = [&](const std::optional<Advice>& found) {
    if (found)
      advice.emplace_back(Value::Map{
          {"kind", found->kind}, {"parameter", found->parameter}, {"message", found->message}});
  };

  const std::optional<Advice> failures = find_cause_of_failures(state, table, objectives);
  if (failures) idle.rule_out(failures->parameter.value_or(""));
  add(failures);
  for (const Objective& objective : objectives) {
    const MetricAnalysis analysis(state, table, objective);
    described.push_back(describe_importances(objective, analysis.importances));
    idle.rule_out_effects(analysis);
    if (!analysis.models || analysis.outcomes.size() < kLeastAdvisedTrials) continue;
    const GoodTrials good(state, analysis);
    idle.rule_out_effects(good);
    if (objectives.size() > 1 || good.best.size() < 2) continue;
    std::ranges::for_each(find_edges(state, table, good), add);
    const Noise noise = noise_of(table, analysis, good.best);
    if (may_improve) add(find_late_gain(state, objective, good.best, noise));
    add(find_ties(objective, good.best, noise));
  }
  if (objectives.size() > 1 && may_improve) add(find_late_front(state, objectives));
  for (const Constraint& each : state.settings().goal.constraints) {
    if (idle.advice().empty()) break;
    idle.rule_out_effects(
        MetricAnalysis(state, table, {each.metric, each.high ? Mode::kMin : Mode::kMax}));
  }
  std::ranges::for_each(idle.advice(), add);
  return Value::Map{{"importances", std::move(described)}, {"advice", std::move(advice)}};
}

}  // namespace waypost
