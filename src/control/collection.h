#pragma once

#include "control/ledger.h"
#include "retention/disk_use.h"

namespace waypost {

// What `gc` would do with one checkpoint, and why. It borrows the trial from the ledger.
struct Disposal {
  const Trial* trial = nullptr;
  TrialCheckpoint checkpoint;
  bool deleted = false;
  std::string reason;
};

// Plans `gc` for every checkpoint on disk. `checkpoint_settings` replace the experiment's own,
// unless they are null.
std::vector<Disposal> plan_collection(const Ledger& ledger, const Value& checkpoint_settings);

// Returns the size of each checkpoint in `plan`, in the same order.
std::vector<CheckpointSize> measure_checkpoints(const std::vector<Disposal>& plan);

// Returns a list with a map for each disposal. Its keys are "trial_id", "directory", "name",
// "iteration", "bytes", "shared_bytes", "deleted" and "reason".
Value describe_disposals(const std::vector<Disposal>& plan);

}  // namespace waypost
