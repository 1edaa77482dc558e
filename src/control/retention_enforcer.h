#pragma once

#include <set>
#include <string>
#include <vector>

#include "control/trial_retention.h"

namespace waypost {

// Records that retention drops the checkpoint, and orders its deletion.
void delete_checkpoint(Ledger& ledger, const Trial& trial, const TrialCheckpoint& checkpoint);

// Keeps a RetentionPlanner up to date with a live search, and deletes what it does not keep. The
// controller owns it, and the ledger must outlive it. It is not thread-safe.
class RetentionEnforcer {
 public:
  // Plans for the trials so far, and deletes what the settings do not keep.
  explicit RetentionEnforcer(Ledger& ledger);

  // Deletes what the settings do not keep. Call it when the trial has committed a checkpoint, or
  // when its status or its pins have changed.
  void apply(const Trial& trial);
  // Updates the plan without deleting anything. Call it when one of the trial's checkpoints may
  // have become needed, or was dropped by something other than retention.
  void update_index(const Trial& trial);
  // Like update_index, but also keeps the trial's older checkpoints. Call it when the newest has
  // proved damaged.
  void keep_fallbacks(const Trial& trial) { plan(trial, Fallbacks::kKeep); }
  // Returns the ids of the trial's checkpoints that would be deleted once all of them are written.
  std::vector<std::size_t> not_worth_writing(const Trial& trial) const;
  // Returns why the budget allows no new trial to start, or an empty string.
  std::string budget_problem() const;
  // Returns whether the budget surely holds that many more resume points, going by those so far.
  bool has_room_for(std::size_t checkpoints) const;
  // Returns whether the budget would allow a new trial if these trials ended.
  bool would_fit_without(const std::vector<std::size_t>& trials) const;

 private:
  enum class Fallbacks : std::uint8_t { kKeep, kRelease };

  void plan(const Trial& trial, Fallbacks fallbacks);
  void update_front(const Trial& trial);
  bool may_be_freed_by_others(const Trial& trial, const std::set<std::size_t>& needed) const;
  void delete_unkept();

  Ledger& ledger_;
  RetentionPlanner planner_;
  FinishedFront front_;
  std::uint64_t largest_bytes_ = 0;  // The size of the largest checkpoint so far.
  // The trials with a needed checkpoint that another trial's progress may free. Each `apply` plans
  // for them again.
  std::set<std::size_t> lenders_;
};

}  // namespace waypost
