#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fs/filesystem.h"

// The names inside an experiment's directory, and the rules for which of its files are copied to
// other storage. A "loose" file is one that belongs to neither the engine nor a checkpoint, such as
// a log, a result file or the callbacks' state.
namespace waypost {

inline constexpr std::string_view kIdentityName = "experiment.json";
inline constexpr std::string_view kTrialsName = "trials";
inline constexpr std::string_view kInboxName = "inbox";
inline constexpr std::string_view kResultsName = "result.json";
inline constexpr std::string_view kParamsName = "params.json";

// Whether a path from the experiment's root belongs to the engine: the identity, the journal, the
// inbox or a hidden working file.
bool is_engine_path(std::string_view relative);

// Returns "trials/<name>/checkpoint_000007" if a path from the experiment's root is inside such a
// directory.
std::optional<std::string> checkpoint_above(const std::string& relative);

// The paths in a scan are absolute.
struct FileScan {
  std::map<std::string, FileInfo> loose_files;
  std::vector<std::string> checkpoint_directories;  // These are known only by their names.
};

// Scans `directory`, which is the experiment's `root` or lies inside it, without entering any
// checkpoint. Links, special files and files that vanish meanwhile are left out.
FileScan scan_files(FileSystem& fs, const std::string& root, const std::string& directory);
// Scans the experiment's own files, which are those outside the trials' directories.
FileScan scan_experiment_files(FileSystem& fs, const std::string& root);

}  // namespace waypost
