#include "manager/policy.h"

#include <algorithm>

#include "retention/retention_settings.h"

namespace waypost {

ManagerPolicy::ManagerPolicy(const Value& checkpoint_config) {
  const RetentionSettings settings = RetentionSettings::parse(checkpoint_config);
  objective_ = settings.objective;
  frequency_ = checkpoint_config["frequency"].optional_count().value_or(0);
  series_rules_ = SeriesRules::from(settings);
  // With one series, the best K overall are its own best K.
  count_ = std::max(settings.num_to_keep, settings.experiment_num_to_keep);
  series_rules_.num_to_keep = count_;
  has_default_rules_ = !series_rules_.has_limit();
  // The second newest is there in case the newest is damaged.
  if (has_default_rules_) series_rules_ = {.num_to_keep = 1, .keep_last = 2};
  overall_rules_ = {.max_bytes = settings.max_bytes, .spare_the_best = false};
}

bool ManagerPolicy::persists() const {
  return count_ != 0U || series_rules_.keep_last || series_rules_.keep_every ||
         series_rules_.keep_every_s;
}

RetentionEntry ManagerPolicy::describe(const CatalogEntry& entry) const {
  const CheckpointLabel& label = entry.label;
  const Score score = objective_ ? objective_->score(label.metrics) : Score();
  return {.id = entry.id,
          .score = score,
          .pinned = entry.pinned,
          .overall_score = score,
          .footprint = &entry.footprint,
          .step = label.is_mid_step ? std::nullopt : label.step,
          .time = label.time,
          .is_exempt = has_default_rules_ && !label.is_automatic};
}

Series ManagerPolicy::series_of(const std::vector<CatalogEntry>& entries) const {
  Series series{.rules = series_rules_};
  series.entries.reserve(entries.size());
  for (const CatalogEntry& entry : entries) series.entries.push_back(describe(entry));
  return series;
}

RetentionPlanner ManagerPolicy::planner_for(const std::vector<CatalogEntry>& entries) const {
  RetentionPlanner planner(overall_rules_);
  planner.update(series_of(entries));
  return planner;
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

}  // namespace waypost
