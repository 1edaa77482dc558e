#pragma once

#include <optional>
#include <vector>

#include "manager/catalog.h"
#include "retention/planner.h"

namespace waypost {

// A manager's retention settings. It describes the manager's checkpoints to the RetentionPlanner,
// as one series. It is an immutable value. Every list of entries must be sorted by id.
class ManagerPolicy {
 public:
  // A null config keeps everything.
  explicit ManagerPolicy(const Value& checkpoint_config);

  // Without an objective, newer is better.
  const std::optional<Objective>& objective() const { return objective_; }
  // Returns how many of the best checkpoints stay, or nothing if there is no limit.
  std::optional<std::size_t> count() const { return series_rules_.num_to_keep; }
  bool keeps_all() const { return series_rules_.keeps_all(SIZE_MAX) && !overall_rules_.max_bytes; }

  std::vector<RetentionPlanner::Deletion> plan_deletions(
      const std::vector<CatalogEntry>& entries) const;
  // Returns the ids that no count keeps. The entries need not be written yet.
  std::vector<std::size_t> unwanted_ids(const std::vector<CatalogEntry>& entries) const;

  // `entries` must not be empty.
  const CatalogEntry& best(const std::vector<CatalogEntry>& entries) const;
  // Returns the best `count()` entries and the pinned ones, worst first.
  std::vector<CatalogEntry> best_and_pinned(const std::vector<CatalogEntry>& entries) const;
  // Returns whether a new checkpoint with these metrics would be among the best `count()`.
  bool would_be_among_best(const std::vector<CatalogEntry>& entries, const Value& metrics) const;

 private:
  Score score(const Value& metrics) const;
  Series series_of(const std::vector<CatalogEntry>& entries) const;

  std::optional<Objective> objective_;
  SeriesRules series_rules_;
  OverallRules overall_rules_;
};

}  // namespace waypost
