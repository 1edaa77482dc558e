#pragma once

#include <optional>

#include "control/retention_enforcer.h"
#include "retention/save_costs.h"
#include "store/save_queue.h"

namespace waypost {

// Decides when one trial saves, and takes each checkpoint from that decision to its commit. A
// TrialRun owns it, and everything that it refers to must outlive it. It is not thread-safe.
class TrialSaves {
 public:
  TrialSaves(Ledger& ledger, RetentionEnforcer& retention, const Trial& trial, SaveCosts& costs);

  // Call this when an attempt begins from a checkpoint, and so has nothing unsaved yet.
  void on_resumed(double now) { costs_.saved_at = now; }
  // Returns whether the scheduler needs a state that the trial has reached but not saved.
  bool is_owed() const;
  // Returns whether a tracked trial must save the state that this result describes.
  bool is_due_for(const TrialResult& result, Decision decision) const;
  bool is_due_at_stop() const;
  bool is_periodic_save_due(std::size_t steps, double now) const;

  // Returns the id of the next checkpoint. It returns the same id until `accept` takes that
  // checkpoint.
  std::size_t reserve();
  bool has_reservation() const { return reserved_.has_value(); }
  // Has the reserved checkpoint's snapshot kept in memory, for a trial that is pausing.
  void keep_for_resume(const PendingCheckpointRef& pending);
  // Queues the reserved checkpoint.
  void accept(PendingCheckpointRef pending, double blocked_seconds, double now);
  // Returns whether the newest checkpoint is still unwritten, and is whole in memory.
  bool is_newest_in_memory() const { return !idle() && queue_.newest().save.in_memory; }

  void on_written(const event::Written& written);
  void on_write_failed();
  void on_worker_ended();

  bool idle() const { return queue_.empty(); }
  // Returns whether training must wait for the disk.
  bool is_backlogged() const { return queue_.is_backlogged(); }

 private:
  bool is_kept_by_step_or_time(const TrialResult& result) const;
  bool is_new_best(const TrialResult& result) const;
  void drop(const SaveQueue<PendingCheckpointRef>::Entries& saves, fact::DropReason reason);
  void write_front();

  Ledger& ledger_;
  RetentionEnforcer& retention_;
  const Trial& trial_;
  SaveCosts& costs_;
  std::optional<std::size_t> reserved_;
  SaveQueue<PendingCheckpointRef> queue_;
};

}  // namespace waypost
