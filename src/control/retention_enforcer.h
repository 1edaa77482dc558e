#pragma once

#include "control/trial_retention.h"

namespace waypost {

// Records that retention drops the checkpoint, and orders its deletion.
void delete_checkpoint(Ledger& ledger, const Trial& trial, const TrialCheckpoint& checkpoint);

// Applies the retention settings to an experiment: each trial's own, then those over all trials.
class RetentionEnforcer {
 public:
  // Takes stock of the trials so far, and deletes what the settings no longer keep.
  explicit RetentionEnforcer(Ledger& ledger);

  // Call when the trial has committed a checkpoint, or its status or its pins have changed.
  void apply(const Trial& trial);
  // Call when a checkpoint may have become needed, or has left the trial in another way.
  void update_index(const Trial& trial, bool keep_fallbacks = false);
  // The ids of the trial's unwritten checkpoints that would be deleted as soon as written.
  std::vector<std::size_t> not_worth_writing(const Trial& trial) const;
  // Why no new trial may start, or empty.
  std::string budget_problem() const;

 private:
  void apply_own_rule(const Trial& trial);
  void delete_victims();

  Ledger& ledger_;
  std::optional<OverallRetention> overall_;  // Only if a setting needs it.
  std::set<std::size_t> lenders_;  // Trials with a checkpoint that another's progress may free.
};

}  // namespace waypost
