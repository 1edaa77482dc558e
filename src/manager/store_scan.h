#pragma once

#include "fs/filesystem.h"
#include "manager/catalog.h"

namespace waypost {

// What is in a manager's directory. Taking one writes nothing, so it needs no ownership.
struct StoreScan {
  Catalog catalog;
  // Committed, though no fact says so: the owner was killed first, or the journal is lost.
  std::vector<CatalogEntry> unjournaled;
  // Past the number of every directory that is named like a checkpoint, ours or not.
  std::size_t next_id = 0;
  bool journal_is_damaged = false;
  std::string notice;  // For the user, if the journal is lost.
};

StoreScan scan_store(FileSystem& fs, const std::string& root);

// The `about` of a manifest, from which a survey can rebuild the entry.
Value describe_entry(const std::string& store_id, std::size_t id, const Value& metrics);
// Whether the directory has such a manifest.
bool is_managed_checkpoint(FileSystem& fs, const std::string& directory);

}  // namespace waypost
