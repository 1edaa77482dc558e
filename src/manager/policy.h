#pragma once

#include <optional>
#include <vector>

#include "manager/catalog.h"
#include "retention/planner.h"

namespace waypost {

// A manager's retention settings. It describes the manager's checkpoints to the RetentionPlanner,
// as series 0. It is an immutable value. Every list of entries must be sorted by id.
//
// If no count is set, every checkpoint that the user saved stays. Of those that the manager chose
// to save, the newest two and the best stay.
class ManagerPolicy {
 public:
  // A null config sets nothing.
  explicit ManagerPolicy(const Value& checkpoint_config);

  // Without an objective, newer is better.
  const std::optional<Objective>& objective() const { return objective_; }
  // Returns how many of the best checkpoints stay, or nothing if the user has set no such count.
  std::optional<std::size_t> count() const { return count_; }
  // Returns false if every count that is set is 0, so that all saves stay in memory.
  bool persists() const;
  // Returns how many steps apart the user wants saves, or 0.
  std::size_t frequency() const { return frequency_; }
  const SeriesRules& rules() const { return series_rules_; }

  // The result borrows the entry's footprint.
  RetentionEntry describe(const CatalogEntry& entry) const;
  RetentionPlanner planner_for(const std::vector<CatalogEntry>& entries) const;

  // `entries` must not be empty.
  const CatalogEntry& best(const std::vector<CatalogEntry>& entries) const;
  // Returns the best `count()` entries and the pinned ones, worst first.
  std::vector<CatalogEntry> best_and_pinned(const std::vector<CatalogEntry>& entries) const;

 private:
  Series series_of(const std::vector<CatalogEntry>& entries) const;

  std::optional<Objective> objective_;
  std::optional<std::size_t> count_;
  std::size_t frequency_ = 0;
  bool has_default_rules_ = false;
  SeriesRules series_rules_;
  OverallRules overall_rules_;
};

}  // namespace waypost
