#pragma once

#include <optional>
#include <string>

#include "store/shared_files.h"

// From what a caller wants saved to files in a directory.
namespace waypost {

// These threads mostly wait for the disk, so their number does not follow the CPU count.
inline constexpr std::size_t kDiskThreads = 8;

// A file or a directory that exists only in memory, which someone else keeps alive.
struct LooseFile {
  std::string path;
  std::optional<std::string_view> contents;  // Empty for a directory.
  std::uint32_t mode = 0644;
};

// Each part is optional.
struct CheckpointSource {
  std::string directory;
  std::optional<StateView> state;
  std::vector<LooseFile> files;  // Each after its directory.
};

// Copies the contents of `source` into `target`, by reflink where possible, keeping files' modes.
// Leaves out Waypost's own files, if `source` covers a store, and the checkpoints that are directly
// inside `own_directory`.
void copy_tree(FileSystem& fs, const std::string& source, const std::string& target,
               const std::string& own_directory = {});

void write_loose_files(FileSystem& fs, const std::string& directory,
                       const std::vector<LooseFile>& files);

// Writes the state's tensor files into `directory`, synced, and adds them to `manifest`. They are
// linked instead where `shared` knows of the same bytes; it may be null.
void write_state(FileSystem& fs, const std::string& directory, const StateView& state,
                 SharedFiles* shared, Manifest& manifest, std::string_view name_prefix = {});

// Returns the file, not yet synced.
std::unique_ptr<File> write_manifest(FileSystem& fs, const std::string& directory,
                                     const Manifest& manifest);

}  // namespace waypost
