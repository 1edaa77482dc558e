#include "fs/durable_rename.h"

#include "base/fail.h"
#include "fs/files.h"

namespace waypost {
namespace {

void sync_contents(FileSystem& fs, const std::string& directory, SyncFirst scope) {
  if (scope == SyncFirst::kTree) {
    walk_tree(fs, directory, [&](const std::string& relative, const FileInfo& info) {
      const std::string path = join_path(directory, relative);
      if (info.kind == FileKind::kDirectory) {
        fs.sync_directory(path);
      } else {
        open_existing(fs, path)->sync();
      }
      return true;
    });
  }
  if (scope != SyncFirst::kNothing) fs.sync_directory(directory);
}

// Returns the path that `from` has moved to.
std::string rename_to_free_name(FileSystem& fs, const std::string& from, std::string to,
                                const RenameOptions& options) {
  for (std::size_t collisions = 1;; ++collisions) {
    if (options.rename ? options.rename(from, to) : fs.rename(from, to)) return to;
    if (options.if_taken == IfTaken::kFail) {
      fail(ErrorKind::kStorage, "Cannot create {}: that name is taken. Move what is there.", to);
    }
    to = options.other_path(collisions);
  }
}

}  // namespace

std::string durable_rename(FileSystem& fs, const std::string& from, const std::string& to,
                           const RenameOptions& options) {
  sync_contents(fs, from, options.sync_first);
  if (options.before_rename) options.before_rename();
  std::string path = to;
  if (options.if_taken == IfTaken::kReplace) {
    fs.replace(from, to);
  } else {
    path = rename_to_free_name(fs, from, to, options);
  }
  fs.sync_directory(parent_path(path));
  return path;
}

}  // namespace waypost
