#pragma once

#include <functional>
#include <optional>
#include <string>

#include "store/shared_files.h"

// These functions turn what a caller wants saved into files in a directory.
namespace waypost {

// These threads mostly wait for the disk, so their number does not follow the CPU count.
inline constexpr std::size_t kDiskThreads = 8;

// A file or a directory that exists only in memory. The caller keeps its contents alive.
struct LooseFile {
  std::string path;
  std::optional<std::string_view> contents;  // A directory has no contents.
  std::uint32_t mode = 0644;
};

// Adjusts a checkpoint's files once they are in the staging area, before they are hashed. It runs
// on the thread that saves, and may throw to refuse the checkpoint.
using StagingHook = std::function<void(FileSystem& fs, const std::string& directory)>;

// What a caller wants saved. Every member is optional. The caller keeps the memory and the files
// unchanged until the save returns.
struct CheckpointSource {
  std::string directory;
  std::optional<StateView> state;
  std::vector<LooseFile> files;  // A directory comes before the files in it.
  StagingHook on_staged;
};

// Copies the contents of `source` into `target`, by reflink where possible, keeping files' modes.
// Leaves out Waypost's own files, if `source` covers a store, and the checkpoints that are directly
// inside `own_directory`.
void copy_tree(FileSystem& fs, const std::string& source, const std::string& target,
               const std::string& own_directory = {});

void write_loose_files(FileSystem& fs, const std::string& directory,
                       const std::vector<LooseFile>& files);

// Writes and syncs the state's tensor files in `directory`, and adds them to `manifest`. If
// `shared` is not null, a file whose bytes it knows is linked instead.
void write_state(FileSystem& fs, const std::string& directory, const StateView& state,
                 SharedFiles* shared, Manifest& manifest, std::string_view name_prefix = {});

// Writes the manifest, and returns its file for the caller to sync.
std::unique_ptr<File> write_manifest(FileSystem& fs, const std::string& directory,
                                     const Manifest& manifest);

}  // namespace waypost
