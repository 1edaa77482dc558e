#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fs/filesystem.h"
#include "store/footprint.h"
#include "store/state.h"

namespace waypost {

inline constexpr std::string_view kManifestName = "waypost-manifest.json";
inline constexpr std::uint64_t kMaxManifestBytes = 1U << 30U;

// These files hold the user's metadata and preprocessor. The manifest does not list them, so that
// they can be replaced.
inline constexpr std::string_view kMetadataName = ".metadata.json";
inline constexpr std::string_view kPreprocessorName = "_preprocessor";

struct FileEntry {
  std::string path;
  std::uint64_t size = 0;
  std::string xxh3;
  // Identifies the copy on disk, and is the same for all its hard links. It is 0 for a file that
  // checkpoints may not share.
  std::uint64_t copy = 0;
  std::int64_t mtime_ns = 0;  // It is recorded only if `copy` is nonzero.
};

struct StoredTensor {
  TensorSpec spec;
  std::size_t file = 0;  // An index into Manifest::files.
  std::uint64_t offset = 0;
};

struct StoredState {
  Value structure;
  std::vector<StoredTensor> tensors;
};

// The list of a checkpoint's contents. Its presence marks a directory as a whole checkpoint. It is
// a plain value. See docs/formats.md.
struct Manifest {
  // The checkpoint's owner, config, metrics and counters. The store does not look inside.
  Value about;
  std::vector<std::string> directories;
  std::vector<FileEntry> files;
  std::optional<StoredState> state;

  std::uint64_t total_bytes() const;
  Footprint footprint(std::uint64_t manifest_bytes) const;
  // Returns the indexes of the tensors in each file, by rising offset.
  std::vector<std::vector<std::size_t>> tensors_by_file() const;
  std::string encode() const;
};

// `path` only names the manifest in errors. Throws kDamaged, or kUnsupported for a newer format.
Manifest parse_manifest(std::string_view json, const std::string& path);
// Returns nothing if the directory has no manifest.
std::optional<Manifest> read_manifest(ReadableFiles& fs, const std::string& directory);

}  // namespace waypost
