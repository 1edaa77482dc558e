#include "state/ranking.h"

#include <algorithm>
#include <numeric>

#include "state/result_view.h"

namespace waypost {
namespace {

// How many of a trial's latest values a scope looks at.
std::size_t window_of(std::string_view scope) {
  if (scope == "last") return 1;
  if (scope == "last-5-avg") return 5;
  if (scope == "last-10-avg") return 10;
  if (scope == "all" || scope == "avg") return SIZE_MAX;
  refuse("scope must be 'last', 'all', 'avg', 'last-5-avg' or 'last-10-avg', not '{}'.", scope);
}

}  // namespace

std::optional<std::size_t> best_trial(const ExperimentState& state, const Objective& objective,
                                      std::string_view scope, bool skip_infinite) {
  const std::size_t window = window_of(scope);
  const auto usable = [&](double value) {
    return skip_infinite && std::isinf(value) ? Score() : Score(value, objective.mode);
  };
  std::optional<std::size_t> best;
  Score best_score;
  for (const Trial& trial : state.trials()) {
    std::vector<double> values;
    for (std::size_t i = trial.history.size(); i-- > 0 && values.size() < window;) {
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

RetentionRule RetentionRule::of(const Settings& settings, const Trial& trial) {
  const auto& objective =
      settings.retention.objective ? settings.retention.objective : settings.objective;
  if (settings.retention.experiment_num_to_keep)
    return {objective, settings.retention.num_to_keep.value_or(0)};
  if (trial.tracked && !settings.is_class())
    return {objective, settings.retention.num_to_keep.value_or(1)};
  // With no count to keep, the order matters only to a budget.
  const bool by_metric = settings.retention.max_bytes && !settings.retention.num_to_keep;
  return {by_metric ? objective : settings.retention.objective, settings.retention.num_to_keep};
}

Score RetentionRule::score(const Trial& trial, const TrialCheckpoint& checkpoint) const {
  if (!objective || !checkpoint.scored) return {};
  const TrialResult* result = trial.result_at(checkpoint.generation, checkpoint.iteration);
  return result != nullptr ? ResultView(trial, *result).score(*objective) : Score();
}

std::vector<RetentionEntry> RetentionRule::entries(const Trial& trial, std::size_t count) const {
  std::vector<RetentionEntry> entries;
  for (const TrialCheckpoint& checkpoint : std::span(trial.checkpoints).first(count)) {
    entries.push_back({checkpoint.id, score(trial, checkpoint), false, checkpoint.pinned});
  }
  return entries;
}

std::size_t committed_count(const Trial& trial) {
  const TrialCheckpoint* newest = trial.newest_committed();
  return newest != nullptr ? static_cast<std::size_t>(newest - trial.checkpoints.data()) + 1 : 0;
}

std::vector<const TrialCheckpoint*> best_checkpoints(const Settings& settings, const Trial& trial) {
  const RetentionRule rule = RetentionRule::of(settings, trial);
  std::vector<const TrialCheckpoint*> best;
  const auto count = settings.retention.experiment_num_to_keep ? std::nullopt : rule.num_to_keep;
  const auto ranked = best_entries(rule.entries(trial, committed_count(trial)), std::nullopt);
  for (std::size_t place = 0; place < ranked.size(); ++place) {
    const TrialCheckpoint& each = trial.checkpoints[ranked[place]];
    if (each.pinned || ranked.size() - place <= count.value_or(SIZE_MAX)) best.push_back(&each);
  }
  return best;
}

}  // namespace waypost
