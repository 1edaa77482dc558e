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

// The user's notes and preprocessor. They stay outside the manifest so that they can be replaced.
inline constexpr std::string_view kMetadataName = ".metadata.json";
inline constexpr std::string_view kPreprocessorName = "_preprocessor";

struct FileEntry {
  std::string path;
  std::uint64_t size = 0;
  std::string xxh3;
  // Nonzero for a file that checkpoints may share, and the same for all its hard links.
  std::uint64_t copy = 0;
  std::int64_t mtime_ns = 0;  // Of such a file.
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

// Marks a directory as a whole checkpoint and says what is in it. See docs/formats.md.
struct Manifest {
  // Whose it is, and its config, metrics and counters. The store does not look inside.
  Value about;
  std::vector<std::string> directories;
  std::vector<FileEntry> files;
  std::optional<StoredState> state;

  std::uint64_t total_bytes() const;
  Footprint footprint(std::uint64_t manifest_bytes) const;
  // For each file, the tensors in it, by rising offset.
  std::vector<std::vector<std::size_t>> tensors_by_file() const;
  std::string encode() const;
};

// `path` only names the manifest in errors. Throws kDamaged, or kUnsupported for a newer format.
Manifest parse_manifest(std::string_view json, const std::string& path);
// Empty if the directory has no manifest.
std::optional<Manifest> read_manifest(ReadableFiles& fs, const std::string& directory);

}  // namespace waypost
