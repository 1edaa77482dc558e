#pragma once

#include "fs/filesystem.h"
#include "manager/catalog.h"

namespace waypost {

// The contents of a manager's directory. A scan writes nothing, so it needs no ownership.
struct StoreScan {
  Catalog catalog;
  // The checkpoints that no fact mentions, because the owner was killed first or the journal is
  // lost.
  std::vector<CatalogEntry> unjournaled;
  // It is past the id of every directory that is named like a checkpoint, whoever made it.
  std::size_t next_id = 0;
  std::size_t facts = 0;  // How many the journal has.
  bool journal_is_damaged = false;
  std::string notice;  // A message for the user, if the journal is lost.
};

StoreScan scan_store(FileSystem& fs, const std::string& root);

// Returns the `about` of a manifest, from which a scan can rebuild the entry.
Value describe_entry(const std::string& store_id, std::size_t id, const CheckpointLabel& label);
// Returns whether a manager committed the directory under its present name.
bool is_managed_checkpoint(FileSystem& fs, const std::string& directory);

}  // namespace waypost
