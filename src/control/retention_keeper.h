#pragma once

#include "control/ledger.h"
#include "store/overall_retention.h"

namespace waypost {

// Applies the retention settings to an experiment: each trial's own, then those over all trials.
class RetentionKeeper {
 public:
  // Takes stock of the trials so far, and deletes what the settings no longer keep.
  explicit RetentionKeeper(Ledger& ledger);

  // Call when the trial has committed a checkpoint, is done with one, or has finished.
  void apply(const Trial& trial, std::optional<std::size_t> in_use = std::nullopt);
  // Deletes nothing: the next newest becomes the resume point, and may be damaged too.
  void on_resume_point_lost(const Trial& trial);
  // The ids of the trial's unwritten checkpoints that would be deleted as soon as written.
  std::vector<std::size_t> not_worth_writing(const Trial& trial) const;
  // Why no new trial may start, or empty.
  std::string budget_problem() const;

 private:
  void take_stock(const Trial& trial, std::optional<std::size_t> in_use, bool keep_fallbacks);
  void delete_victims();
  void delete_checkpoint(const Trial& trial, std::size_t id);

  Ledger& ledger_;
  std::optional<OverallRetention> overall_;  // Only if a setting needs it.
};

}  // namespace waypost
