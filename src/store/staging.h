#pragma once

#include <string>

#include "store/buffer_pool.h"
#include "store/source.h"

// The staging area of a store, where a checkpoint is put together.
namespace waypost {

// A checkpoint that has been taken but not yet committed. It is independent of the trainer's memory
// and files. Copies share the snapshot. Its holder must commit or discard it, or the staged
// directory stays until the next sweep.
struct PendingCheckpoint {
  std::string staged_directory;  // It is empty if there are no staged files.
  BufferHold snapshot;           // It is null if there is no state in memory.
  // The state was too large for a snapshot, and is in the directory, hashed and synced.
  bool streamed = false;
  std::size_t rank = 0;
  std::vector<PendingCheckpoint> parts;  // The other ranks' parts, in the order of the ranks.
};

// Creates an empty directory in the staging area of the store at `root`, and returns its path.
std::string make_staging_directory(FileSystem& fs, const std::string& root);
// Creates an empty staging directory for the user to fill. A save takes it by a rename, where it
// would copy any other directory.
std::string make_user_staging_directory(FileSystem& fs, const std::string& root);

// Returns an unused path in `directory`, with a name that marks it as this process's.
std::string fresh_name_in(std::string_view directory, std::string_view suffix = {});
bool is_staged_by_this_process(std::string_view name);

// Puts the source's files in a new staging directory, and its state too if `stream_with` is given.
// Returns the directory, or an empty string if there was nothing to stage.
std::string stage_files(FileSystem& fs, const std::string& root, const CheckpointSource& source,
                        SharedFiles* stream_with, const std::string& own_directory = {});

}  // namespace waypost
