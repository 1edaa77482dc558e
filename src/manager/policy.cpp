#include "manager/policy.h"

#include <algorithm>
#include <utility>

#include "retention/retention_settings.h"

namespace waypost {

ManagerPolicy::ManagerPolicy(const Value& checkpoint_config) {
  const RetentionSettings settings = RetentionSettings::parse(checkpoint_config);
  objective_ = settings.objective;
  series_rules_ = SeriesRules::from(settings);
  // With one series, the best K overall are its own best K.
  series_rules_.num_to_keep = std::max(settings.num_to_keep, settings.experiment_num_to_keep);
  overall_rules_ = {.max_bytes = settings.max_bytes, .spare_the_best = false};
}

Score ManagerPolicy::score(const Value& metrics) const {
  return objective_ ? objective_->score(metrics) : Score();
}

Series ManagerPolicy::series_of(const std::vector<CatalogEntry>& entries) const {
  Series series{.rules = series_rules_};
  series.entries.reserve(entries.size());
  for (const CatalogEntry& entry : entries) {
    const Score entry_score = score(entry.metrics);
    series.entries.push_back({.id = entry.id,
                              .score = entry_score,
                              .pinned = entry.pinned,
                              .overall_score = entry_score,
                              .footprint = &entry.footprint});
  }
  return series;
}

std::vector<RetentionPlanner::Deletion> ManagerPolicy::plan_deletions(
    const std::vector<CatalogEntry>& entries) const {
  RetentionPlanner planner(overall_rules_);
  planner.update(series_of(entries));
  return planner.take_deletions();
}

std::vector<std::size_t> ManagerPolicy::unwanted_ids(
    const std::vector<CatalogEntry>& entries) const {
  return RetentionPlanner(overall_rules_).unwanted_ids(series_of(entries));
}

const CatalogEntry& ManagerPolicy::best(const std::vector<CatalogEntry>& entries) const {
  const std::vector<RetentionEntry> ranked = series_of(entries).entries;
  const auto found = std::ranges::max_element(ranked, {}, &RetentionEntry::rank);
  return entries[static_cast<std::size_t>(found - ranked.begin())];
}

std::vector<CatalogEntry> ManagerPolicy::best_and_pinned(
    const std::vector<CatalogEntry>& entries) const {
  std::vector<CatalogEntry> chosen;
  for (const std::size_t index : waypost::best_and_pinned(series_of(entries).entries, count())) {
    chosen.push_back(entries[index]);
  }
  return chosen;
}

bool ManagerPolicy::would_be_among_best(const std::vector<CatalogEntry>& entries,
                                        const Value& metrics) const {
  // The new checkpoint wins a tie, because it is the newest.
  const Score candidate = score(metrics);
  const auto better = std::ranges::count_if(
      entries, [&](const CatalogEntry& entry) { return score(entry.metrics) > candidate; });
  return std::cmp_less(better, count().value_or(SIZE_MAX));
}

}  // namespace waypost
