#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "fs/filesystem.h"

namespace waypost {

// What must be synced before the rename, because the caller has not synced it.
enum class SyncFirst : std::uint8_t {
  kTree,       // The source directory, and every file and directory in it.
  kDirectory,  // Only the source directory's own list of names.
  kNothing,
};

// What happens when the target's name is taken.
enum class IfTaken : std::uint8_t {
  kFail,          // Throws kStorage, and leaves the source and the target as they are.
  kReplace,       // Replaces the target atomically.
  kUseOtherName,  // Leaves the target, and takes the first free path from `other_path`.
};

struct RenameOptions {
  SyncFirst sync_first = SyncFirst::kTree;
  IfTaken if_taken = IfTaken::kFail;
  // For kUseOtherName: returns the path to try after 1, 2, ... paths were found taken.
  std::function<std::string(std::size_t collisions)> other_path;
  // Optional. Runs once the contents are durable, and may throw to prevent the rename.
  std::function<void()> before_rename;
  // Optional. Stands in for FileSystem::rename, for a caller that must hold a lock around the
  // rename or know that it has happened. kReplace does not use it.
  std::function<bool(const std::string& from, const std::string& to)> rename;
};

// Syncs the contents of `from`, renames it, and syncs the new parent directory. Returns the new
// path. A power cut at any point leaves that path either as it was or with all the contents. If the
// last sync throws, the rename has happened but may not survive a power cut.
std::string durable_rename(FileSystem& fs, const std::string& from, const std::string& to,
                           const RenameOptions& options = {});

}  // namespace waypost
