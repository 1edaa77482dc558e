#pragma once

#include "control/ledger.h"

namespace waypost {

struct Disposal {
  const Trial* trial = nullptr;
  TrialCheckpoint checkpoint;
  bool deleted = false;
  std::string reason;
};

// What `gc` would do with each checkpoint on disk, and why. `checkpoint_settings` take the place of
// the experiment's own, unless they are null.
std::vector<Disposal> plan_collection(const Ledger& ledger, const Value& checkpoint_settings);

struct CheckpointSize {
  std::uint64_t bytes = 0;
  std::uint64_t shared = 0;  // Of those, in files that another checkpoint has too.
};

// The room of each checkpoint in `plan`, in its order.
std::vector<CheckpointSize> measure_checkpoints(const std::vector<Disposal>& plan);

// A {"trial_id", "directory", "name", "iteration", "bytes", "shared_bytes", "deleted", "reason"}
// for each.
Value describe_disposals(const std::vector<Disposal>& plan);

}  // namespace waypost
