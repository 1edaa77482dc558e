#include "manager/policy.h"

#include "retention/overall_retention.h"
#include "retention/retention_settings.h"

namespace waypost {

ManagerPolicy::ManagerPolicy(const Value& checkpoint_config) {
  const RetentionSettings settings = RetentionSettings::parse(checkpoint_config);
  objective = settings.objective;
  // With one series, the best K overall are its own best K.
  count = std::max(settings.num_to_keep, settings.experiment_num_to_keep);
  max_bytes = settings.max_bytes;
}

RetentionEntry ManagerPolicy::rank(const CatalogEntry& entry) const {
  return {.id = entry.id,
          .score = objective ? objective->score(entry.metrics) : Score(),
          .pinned = entry.pinned};
}

std::vector<std::size_t> ManagerPolicy::victims(const std::vector<CatalogEntry>& entries) const {
  std::vector<RetentionEntry> ranks;
  ranks.reserve(entries.size());
  for (const CatalogEntry& entry : entries) ranks.push_back(rank(entry));
  const std::vector<Verdict> verdicts = plan_retention(ranks, count);
  OverallRetention overall({.max_bytes = max_bytes});
  for (std::size_t i = 0; i < entries.size(); ++i) {
    overall.set({0, entries[i].id}, ranks[i].score, entries[i].footprint,
                retention_class_of(verdicts[i]));
  }
  std::vector<std::size_t> ids;
  while (const std::optional<OverallRetention::Key> victim = overall.next_victim()) {
    ids.push_back(victim->id);
    overall.erase(*victim);
  }
  return ids;
}

}  // namespace waypost
