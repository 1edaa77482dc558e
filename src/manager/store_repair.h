#pragma once

#include "manager/managed_store.h"

// Finds and mends damage to a manager's directory. See docs/recovery.md.
namespace waypost {

// Returns a message if the journal is damaged or lost.
std::optional<std::string> journal_problem(const StoreScan& scan, const std::string& root);
// Returns whether the checkpoints tell of reports, and there is no history.
bool is_history_lost(FileSystem& records, const std::string& root,
                     const std::vector<CatalogEntry>& entries);

// Reads the journal, the history and every checkpoint, and returns a message for each problem. It
// needs no ownership.
std::vector<std::string> verify_store(ManagedStore& store, std::size_t threads);

// Returns a note for each change. It takes the ownership only if there is something to change, and
// keeps it. It deletes no checkpoint, and keeps the damaged files.
std::vector<std::string> repair_store(ManagedStore& store, std::size_t threads,
                                      const ManagedStore::OnWait& on_wait);

}  // namespace waypost
