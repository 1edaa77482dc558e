#pragma once

#include "manager/disposals.h"
#include "manager/managed_store.h"

namespace waypost {

// The work on all of a manager's checkpoints that `gc`, `verify` and `repair` ask for, and that no
// save or load needs. The store must outlive it. It is thread-safe.
class StoreMaintenance {
 public:
  explicit StoreMaintenance(ManagedStore& store) : store_(store) {}

  // Reads every checkpoint, and returns a message for each that is damaged. In a bucket it reads
  // the bucket's copies, whatever is in the cache.
  std::vector<std::string> verify_all(std::size_t threads);
  // Returns the checkpoints that were dropped as damaged, and are sound again.
  std::vector<CatalogEntry> restored_entries(std::size_t threads);

  // Deletes what `rules` do not keep, and what was dropped as damaged. A checkpoint that is being
  // read goes later, and is not `deleted` in the result. It needs the ownership.
  std::vector<EntryDisposal> collect(const ManagerPolicy& rules);
  // Drops the checkpoints that have failed a check, and lists the `restored` ones again. It deletes
  // nothing, and needs the ownership.
  void correct_catalog(const std::vector<CatalogEntry>& restored);

 private:
  void list_again(const std::vector<CatalogEntry>& restored);

  ManagedStore& store_;
};

}  // namespace waypost
