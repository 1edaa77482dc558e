#pragma once

#include <deque>
#include <limits>

#include "control/retention_enforcer.h"

namespace waypost {

// What a trial's saves have cost, which sets how often it makes one unasked.
struct SaveCosts {
  double saved_at = -std::numeric_limits<double>::infinity();
  double blocked_seconds = 0;
  double write_seconds = 0;
};

// One trial's checkpoints, from the decision to save until the commit.
class TrialSaves {
 public:
  TrialSaves(Ledger& ledger, RetentionEnforcer& retention, const Trial& trial, SaveCosts& costs)
      : ledger_(ledger), retention_(retention), trial_(trial), costs_(costs) {}

  // The attempt begins from a checkpoint, so it has nothing unsaved yet.
  void on_resumed(double now) { costs_.saved_at = now; }
  // Whether the policy counts on a state that the trial has reached and not saved.
  bool is_owed() const;
  // Whether a tracked trial is to save the state that this result describes.
  bool is_due_for(const TrialResult& result, Decision decision) const;
  bool is_due_at_stop() const;
  bool is_periodic_save_due(std::size_t steps, double now) const;

  // The id that the next snapshot will have. It is the same until that snapshot arrives.
  std::size_t reserve();
  bool has_reservation() const { return reserved_.has_value(); }
  void accept(PendingCheckpointRef pending, double blocked_seconds, double now, bool pausing);
  // Whether its newest checkpoint is still being written, and is whole in memory.
  bool is_newest_in_memory() const { return !idle() && queue_.back().pending.in_memory; }

  void on_written(const event::Written& written);
  void on_write_failed();
  void on_worker_ended();

  bool idle() const { return queue_.empty(); }
  // Training should wait, or a kill would cost more than a few checkpoints' work.
  bool is_backlogged() const;

 private:
  struct Queued {
    std::size_t checkpoint;
    PendingCheckpointRef pending;
  };

  bool is_new_best(const TrialResult& result) const;
  void drop_superseded();
  void write_front();

  Ledger& ledger_;
  RetentionEnforcer& retention_;
  const Trial& trial_;
  SaveCosts& costs_;
  std::optional<std::size_t> reserved_;
  std::deque<Queued> queue_;  // The front is being written.
};

}  // namespace waypost
