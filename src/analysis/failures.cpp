#include "analysis/findings.h"
#include "base/json.h"
#include "search/space.h"
#include "state/ranking.h"
#include "state/summary.h"

namespace waypost {
namespace {

struct Group {
  Group operator-(const Group& part) const {
    return {trials - part.trials, failures - part.failures};
  }
  double rate() const { return failures / trials; }
  double log_likelihood() const {
    const auto term = [this](double count) {
      return count > 0 ? count * std::log(count / trials) : 0;
    };
    return term(failures) + term(trials - failures);
  }

  double trials = 0;
  double failures = 0;
};

// The trials whose parameter is as in `trial`, or beyond that on one side.
struct Region {
  double evidence = 0;  // The log of how much likelier it makes the failures than chance does.
  std::size_t axis = 0;
  std::size_t trial = 0;
  std::string_view relation;
  Group inside;
};

Region likeliest_region(const ParameterTable& table, std::size_t axis,
                        const std::map<std::size_t, bool>& has_failed, Group all) {
  std::map<double, std::pair<Group, std::size_t>> by_value;  // Each with one of its trials.
  for (const auto& [trial, failed] : has_failed) {
    const double coordinate = table.point(trial)[axis];
    if (std::isnan(coordinate)) continue;
    auto& [group, example] = by_value[coordinate];
    group = {group.trials + 1, group.failures + (failed ? 1 : 0)};
    example = trial;
  }
  Region best;
  const auto consider = [&](const Group& inside, std::size_t trial, std::string_view relation) {
    const Group outside = all - inside;
    const double evidence =
        inside.log_likelihood() + outside.log_likelihood() - all.log_likelihood();
    if (outside.trials > 0 && inside.rate() > outside.rate() && evidence > best.evidence) {
      best = {evidence, axis, trial, relation, inside};
    }
  };
  const auto sweep = [&](auto value, auto end, std::string_view relation) {
    for (Group inside; value != end; ++value) {
      const auto& [group, trial] = value->second;
      inside = {inside.trials + group.trials, inside.failures + group.failures};
      consider(inside, trial, relation);
    }
  };
  for (const auto& [coordinate, value] : by_value) consider(value.first, value.second, "=");
  if (table.axes()[axis].ordered) {
    sweep(by_value.begin(), by_value.end(), " <= ");
    sweep(by_value.rbegin(), by_value.rend(), " >= ");
  }
  return best;
}

}  // namespace

std::optional<Advice> find_cause_of_failures(const ExperimentState& state,
                                             const ParameterTable& table,
                                             const std::vector<Objective>& objectives) {
  // Many regions are tried, so chance alone gives one of them some evidence.
  constexpr double kLeastEvidence = 8;
  std::map<std::size_t, bool> has_failed;
  Group all;
  for (const Trial& trial : state.trials()) {
    const bool is_error = trial.status == TrialStatus::kError;
    if (!is_error && (!trial.ended() || trial.history.empty())) continue;
    const bool failed = has_failed[trial.index] =
        is_error || !standing_of(trial, {objectives}).has_scores();
    all = {all.trials + 1, all.failures + (failed ? 1 : 0)};
  }
  Region best{.evidence = kLeastEvidence};
  for (std::size_t axis = 0; axis < table.axes().size() && all.failures > 0; ++axis) {
    const Region region = likeliest_region(table, axis, has_failed, all);
    if (region.evidence > best.evidence) best = region;
  }
  if (best.relation.empty()) return std::nullopt;
  const std::string& parameter = table.parameters()[table.parameter_of(best.axis)];
  const Value* value = find_parameter(last_config(state.trial(best.trial)), parameter);
  if (value == nullptr) return std::nullopt;
  const Group others = all - best.inside;
  return Advice{"failures", parameter,
                text("{} of the {} trials with {}{}{} failed or ended without a finite value, and "
                     "{} of the other {}. "
                     "Fix the cause, or leave those values out.",
                     best.inside.failures, best.inside.trials, parameter, best.relation,
                     value->is_float() ? text("{:.4g}", value->number()) : preview(*value),
                     others.failures, others.trials)};
}

}  // namespace waypost
