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

// A {"trial_id", "directory", "name", "iteration", "bytes", "shared_bytes", "deleted", "reason"}
// for each.
Value describe_disposals(const std::vector<Disposal>& plan);

}  // namespace waypost
