#include "state/ranking.h"

#include <algorithm>
#include <numeric>

#include "state/result_view.h"

namespace waypost {
namespace {

// Returns how many of a trial's latest values a scope looks at.
std::size_t window_of(std::string_view scope) {
  if (scope == "last") return 1;
  if (scope == "last-5-avg") return 5;
  if (scope == "last-10-avg") return 10;
  if (scope == "all" || scope == "avg") return SIZE_MAX;
  refuse("scope must be 'last', 'all', 'avg', 'last-5-avg' or 'last-10-avg', not '{}'.", scope);
}

bool saves_automatically(const Settings& settings, const Trial& trial) {
  return trial.tracked && !settings.is_class();
}

Goal::Lookup latest_numbers(const Trial& trial) {
  return [&trial](const std::string& metric) {
    return trial.history.empty() ? std::nullopt
                                 : ResultView(trial, trial.history.back()).latest_number(metric);
  };
}

}  // namespace

Standing standing_of(const Trial& trial, const Goal& goal) {
  const Goal::Lookup latest = latest_numbers(trial);
  return goal.standing(latest, latest, Goal::Unreported::kBroken);
}

bool meets_constraints(const Trial& trial, const Goal& goal) {
  return std::ranges::all_of(goal.constraints, [&](const Constraint& each) {
    return each.allows(latest_numbers(trial)(each.metric).value_or(NAN));
  });
}

std::vector<std::size_t> pareto_front(const ExperimentState& state, const Goal& goal) {
  std::vector<Standing> standings;
  for (const Trial& trial : state.trials()) {
    const bool counts = trial.status != TrialStatus::kError && meets_constraints(trial, goal);
    standings.push_back(counts ? standing_of(trial, goal) : Standing{.violation = HUGE_VAL});
  }
  return non_dominated(standings);
}

std::optional<std::size_t> nearest_to_feasible(const ExperimentState& state) {
  std::optional<std::size_t> nearest;
  double least = HUGE_VAL;
  for (const Trial& trial : state.trials()) {
    const double violation = standing_of(trial, state.settings().goal).violation;
    if (violation >= least) continue;
    nearest = trial.index;
    least = violation;
  }
  return nearest;
}

std::vector<std::string> broken_constraints(const Trial& trial, const Goal& goal) {
  std::vector<std::string> phrases;
  for (const Constraint& each : goal.constraints) {
    const std::optional<double> value = latest_numbers(trial)(each.metric);
    if (!value) {
      phrases.push_back(text("{} was not reported", each.metric));
    } else if (!each.allows(*value)) {
      phrases.push_back(text("{}={:.6g} breaks {}", each.metric, *value, each.describe()));
    }
  }
  return phrases;
}

bool breaks_constraint(const Trial& trial, const TrialResult& result, const Goal& goal) {
  return std::ranges::any_of(goal.constraints, [&](const Constraint& each) {
    std::optional<double> value = ResultView(trial, result).number(each.metric);
    if (!value && !trial.history.empty())
      value = ResultView(trial, trial.history.back()).number(each.metric);
    return value && !each.allows(*value);
  });
}

std::optional<std::size_t> best_trial(const ExperimentState& state, const Objective& objective,
                                      std::string_view scope, bool skip_infinite) {
  const std::size_t window = window_of(scope);
  const auto usable = [&](double value) {
    return skip_infinite ? Score(value, objective.mode)
                         : Score::allowing_infinite(value, objective.mode);
  };
  std::optional<std::size_t> best;
  Score best_score;
  const Goal& goal = state.settings().goal;
  for (const Trial& trial : state.trials()) {
    if (!meets_constraints(trial, goal)) continue;
    std::vector<double> values;
    for (std::size_t i = trial.history.size(); i-- > 0 && values.size() < window;) {
      if (scope == "all" && breaks_constraint(trial, trial.history[i], goal)) continue;
      const auto value = ResultView(trial, trial.history[i]).number(objective.metric);
      if (value) values.push_back(*value);
    }
    if (values.empty()) continue;
    const double sum = std::accumulate(values.begin(), values.end(), 0.0);
    const Score score = usable(scope == "all" ? std::ranges::max(values, {}, usable)
                                              : sum / static_cast<double>(values.size()));
    if (score > best_score) {
      best = trial.index;
      best_score = score;
    }
  }
  return best;
}

const std::optional<Objective>& overall_objective(const Settings& settings) {
  return settings.retention.objective ? settings.retention.objective : settings.objective;
}

const std::optional<Objective>& trial_objective(const Settings& settings, const Trial& trial) {
  const RetentionSettings& retention = settings.retention;
  // With no count to keep, the order matters only to a budget.
  const bool uses_search_metric = retention.experiment_num_to_keep ||
                                  saves_automatically(settings, trial) ||
                                  (retention.max_bytes && !retention.num_to_keep);
  return uses_search_metric ? overall_objective(settings) : retention.objective;
}

SeriesRules trial_rules(const Settings& settings, const Trial& trial) {
  SeriesRules rules = SeriesRules::from(settings.retention);
  rules.is_finished = trial.status == TrialStatus::kTerminated;
  if (rules.num_to_keep) return rules;
  if (settings.retention.experiment_num_to_keep) {
    rules.num_to_keep = 0;
  } else if (saves_automatically(settings, trial) && !rules.has_limit()) {
    rules.num_to_keep = 1;
  }
  return rules;
}

Score checkpoint_score(const Settings& settings, const Trial& trial,
                       const TrialCheckpoint& checkpoint,
                       const std::optional<Objective>& objective) {
  if (!objective || !checkpoint.scored) return {};
  const TrialResult* result = trial.result_at(checkpoint.generation, checkpoint.iteration);
  if (result == nullptr || breaks_constraint(trial, *result, settings.goal)) return {};
  return ResultView(trial, *result).score(*objective);
}

std::optional<double> checkpoint_time(const Trial& trial, const TrialCheckpoint& checkpoint) {
  const TrialResult* result = trial.result_at(checkpoint.generation, checkpoint.iteration);
  return result != nullptr ? std::optional(result->time) : std::nullopt;
}

std::vector<RetentionEntry> retention_entries(const Settings& settings, const Trial& trial,
                                              std::size_t count) {
  // A trial ranks its checkpoints either by the overall objective or by their age.
  const bool ranks_by_score = trial_objective(settings, trial).has_value();
  // Only a trial that is known to meet the constraints displaces others.
  const bool competes =
      settings.retention.has_overall_rules() && meets_constraints(trial, settings.goal);
  std::vector<RetentionEntry> entries;
  for (const TrialCheckpoint& checkpoint : std::span(trial.checkpoints).first(count)) {
    const Score score = checkpoint_score(settings, trial, checkpoint, overall_objective(settings));
    entries.push_back({.id = checkpoint.id,
                       .score = ranks_by_score ? score : Score(),
                       .pinned = checkpoint.pinned,
                       .overall_score = competes ? score : Score(),
                       .footprint = &checkpoint.footprint,
                       .step = checkpoint.iteration,
                       .time = checkpoint_time(trial, checkpoint)});
  }
  return entries;
}

std::size_t committed_count(const Trial& trial) {
  const TrialCheckpoint* newest = trial.newest_committed();
  return newest != nullptr ? static_cast<std::size_t>(newest - trial.checkpoints.data()) + 1 : 0;
}

std::vector<const TrialCheckpoint*> best_checkpoints(const Settings& settings, const Trial& trial) {
  // An experiment's count may keep any number of one trial's checkpoints.
  const std::optional<std::size_t> count = settings.retention.experiment_num_to_keep
                                               ? std::nullopt
                                               : trial_rules(settings, trial).num_to_keep;
  std::vector<const TrialCheckpoint*> best;
  for (const std::size_t index :
       best_and_pinned(retention_entries(settings, trial, committed_count(trial)), count)) {
    best.push_back(&trial.checkpoints[index]);
  }
  return best;
}

}  // namespace waypost
