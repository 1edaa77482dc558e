#pragma once

#include "manager/policy.h"

namespace waypost {

// What `gc` would do with one of a manager's checkpoints, and why.
struct EntryDisposal {
  CatalogEntry entry;
  bool is_damaged = false;
  bool deleted = false;
  std::string reason;
  bool is_deferred = false;  // `gc` has tried to delete it, and it is still there.
};

// Plans `gc`, by rising id. The `damaged` checkpoints are no longer in the catalog.
std::vector<EntryDisposal> plan_disposals(const ManagerPolicy& policy,
                                          const std::vector<CatalogEntry>& sound,
                                          const std::vector<CatalogEntry>& damaged);

// Returns {"used", "checkpoints"}: the bytes of them all, and a map for each with its "name",
// "step", "mid_step", "time", "metrics", "score", "best", "bytes", "shared_bytes", "pinned",
// "damaged", "deleted", "deferred" and "reason".
Value describe_entry_disposals(const ManagerPolicy& policy, const std::vector<EntryDisposal>& plan);

}  // namespace waypost
