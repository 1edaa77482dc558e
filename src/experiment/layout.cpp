#include "experiment/layout.h"

#include "base/paths.h"
#include "base/text.h"
#include "fs/nfs.h"
#include "store/layout.h"

namespace waypost {
namespace {

constexpr std::string_view kHiddenPrefix = ".waypost";

void scan_entry(FileSystem& fs, const std::string& root, const std::string& path, FileScan& scan) {
  const std::string relative = path.substr(root.size() + 1);
  if (is_engine_path(relative) || is_silly_renamed(base_name(path))) return;
  // A trial may run a CheckpointManager of its own, whose unfinished saves are not to be copied.
  if (const std::string name = base_name(path); name == kStagingName || name == kLeasesName) return;
  const std::optional<FileInfo> info = fs.stat(path, Links::kKeep);
  if (!info) return;
  if (info->kind == FileKind::kFile) scan.loose_files[path] = *info;
  if (info->kind != FileKind::kDirectory) return;
  if (checkpoint_above(join_path(relative, "file"))) {
    scan.checkpoint_directories.push_back(path);
    return;
  }
  for (const std::string& name : fs.list(path)) scan_entry(fs, root, join_path(path, name), scan);
}

}  // namespace

bool is_engine_path(std::string_view relative) {
  const std::string_view top = relative.substr(0, relative.find('/'));
  return top == kJournalName || top == kInboxName || top == kIdentityName ||
         top.starts_with(kHiddenPrefix);
}

std::optional<std::string> checkpoint_above(const std::string& relative) {
  const std::vector<std::string_view> parts = split(relative, '/');
  if (parts.size() < 4 || parts[0] != kTrialsName || !checkpoint_id(parts[2])) return std::nullopt;
  return text("{}/{}/{}", parts[0], parts[1], parts[2]);
}

FileScan scan_files(FileSystem& fs, const std::string& root, const std::string& directory) {
  FileScan scan;
  for (const std::string& name : fs.list(directory)) {
    scan_entry(fs, root, join_path(directory, name), scan);
  }
  return scan;
}

FileScan scan_experiment_files(FileSystem& fs, const std::string& root) {
  FileScan scan;
  for (const std::string& name : fs.list(root)) {
    if (name != kTrialsName) scan_entry(fs, root, join_path(root, name), scan);
  }
  return scan;
}

}  // namespace waypost
