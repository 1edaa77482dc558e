#pragma once

#include "journal/reader.h"
#include "manager/catalog.h"

namespace waypost {

// The contents of a manager's directory. A scan writes nothing, so it needs no ownership.
struct StoreScan {
  Catalog catalog;
  // The checkpoints that no fact mentions, because the owner was killed first or the journal is
  // lost.
  std::vector<CatalogEntry> unjournaled;
  std::vector<std::size_t> missing;  // The ids in the catalog whose directories are absent.
  // It is past the id of every directory that is named like a checkpoint, whoever made it.
  std::size_t next_id = 0;
  // The new names of that form which hold no checkpoint, as an interrupted upload leaves them.
  std::vector<std::string> unfinished;
  std::size_t facts = 0;  // How many the journal has.
  bool journal_is_damaged = false;
  std::string notice;  // A message for the user, if the journal is lost.
};

// Scans a manager's directory, and reads only the new facts at each later scan. The filesystem must
// outlive it. It is not thread-safe.
class StoreScanner {
 public:
  StoreScanner(FileSystem& fs, std::string root) : fs_(fs), root_(std::move(root)) {}

  StoreScan scan();

 private:
  StoreScan replay();
  StoreScan scan_once();

  FileSystem& fs_;
  std::string root_;
  std::optional<JournalReader> reader_;
  StoreScan replayed_;
};

StoreScan scan_store(FileSystem& fs, const std::string& root);
// Returns whether a manager has written there, even if its journal is damaged or lost.
bool holds_managed_store(FileSystem& fs, const std::string& root);
// Returns the checkpoints that were dropped as damaged, and whose manifests are still there.
std::vector<CatalogEntry> damaged_entries(FileSystem& fs, const std::string& root,
                                          const Catalog& catalog);

// Returns the `about` of a manifest, from which a scan can rebuild the entry.
Value describe_entry(const std::string& store_id, std::size_t id, const CheckpointLabel& label);
// Returns whether a manager committed the directory under its present name.
bool is_managed_checkpoint(FileSystem& fs, const std::string& directory);

}  // namespace waypost
