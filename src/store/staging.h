#pragma once

#include <string>

#include "store/buffer_pool.h"
#include "store/source.h"

// The staging area of a store, where a checkpoint is put together.
namespace waypost {

// A checkpoint that no longer depends on the trainer's memory or files, and is not yet committed.
struct PendingCheckpoint {
  std::string staged_directory;  // May be empty.
  BufferHold snapshot;           // May be null.
  // Its state was too large for a snapshot, and is in the directory, hashed and synced.
  bool streamed = false;
  std::size_t rank = 0;
  std::vector<PendingCheckpoint> parts;  // Of the other ranks, in their order.
};

// Creates an empty directory in the staging area of the store at `root`, and returns its path.
std::string make_staging_directory(FileSystem& fs, const std::string& root);
// The same, for the user to fill. When it is a source, it is taken by a rename and not copied.
std::string lend_staging_directory(FileSystem& fs, const std::string& root);

bool is_staged_by_this_process(std::string_view name);

// Puts the source's files in a new staging directory, and its state too if `stream_with` is given.
// Returns the directory, or nothing if there was nothing to put there.
std::string stage_files(FileSystem& fs, const std::string& root, const CheckpointSource& source,
                        SharedFiles* stream_with, const std::string& own_directory = {});

// Hashes and syncs what is in the draft's directory, and lists it. If a manifest of a dict came
// along with the files, its tensor files must match it, and the dict is carried over.
Manifest take_inventory(FileSystem& fs, const PendingCheckpoint& pending, SharedFiles& shared);

}  // namespace waypost
