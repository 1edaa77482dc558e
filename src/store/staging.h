#pragma once

#include <string>

#include "base/filesystem.h"
#include "store/manifest.h"

// Fills a directory with what will become a checkpoint.
namespace waypost {

// Under a store's root: unfinished checkpoints and ones being deleted. Swept at every opening.
inline constexpr std::string_view kStagingName = ".waypost-staging";

// Creates an empty directory in the staging area of the store at `root`, and returns its path.
std::string make_staging_directory(FileSystem& fs, const std::string& root);

// Copies the contents of `source` into `target`, by reflink where possible, keeping files' modes.
// Leaves out the checkpoints that are directly inside `own_directory`, if `source` covers that.
void copy_tree(FileSystem& fs, const std::string& source, const std::string& target,
               const std::string& own_directory = {});

// What a caller wants saved. Each part is optional.
struct CheckpointSource {
  std::string directory;
  std::optional<StateView> state;
  std::string metadata;  // JSON.
};

// Puts the source's files in a new staging directory, and its state too unless that goes into a
// snapshot. Returns the directory, or nothing if there was nothing to put there.
std::string stage_files(FileSystem& fs, const std::string& root, const CheckpointSource& source,
                        bool state_is_snapshotted, const std::string& own_directory = {});

// Writes the source into a directory of the user's, replacing files of the same names.
void export_source(FileSystem& fs, const CheckpointSource& source, const std::string& target);

// Writes the state's tensor files into `directory`, synced, and adds them to `manifest`.
void write_state(FileSystem& fs, const std::string& directory, const StateView& state,
                 Manifest& manifest);

// Hashes and syncs whatever is in `directory`, and lists it. If a manifest came along with the
// files, they must match it, and the dict that it describes is carried over.
Manifest take_inventory(FileSystem& fs, const std::string& directory);

void write_manifest(FileSystem& fs, const std::string& directory, const Manifest& manifest);

}  // namespace waypost
