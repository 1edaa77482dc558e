#include "fs/files.h"

#include <algorithm>

#include "base/fail.h"
#include "base/random.h"
#include "fs/durable_rename.h"
#include "fs/nfs.h"

namespace waypost {
namespace {

void walk_below(FileSystem& fs, const std::string& root, const std::string& relative,
                std::vector<FileInfo>& ancestors, const TreeVisitor& visit) {
  for (const std::string& name : fs.list(join_path(root, relative))) {
    if (is_silly_renamed(name)) continue;
    const std::string child = join_path(relative, name);
    const std::string path = join_path(root, child);
    const std::optional<FileInfo> info = fs.stat(path, Links::kFollow);
    if (!info && name.ends_with(kTransientSuffix)) continue;
    if (!info) refuse("{} is a broken link, or was removed while it was being read.", path);
    if (info->kind == FileKind::kOther) {
      refuse("{} is a pipe, socket or device. Keep it outside the checkpoint's directory.", path);
    }
    if (!visit(child, *info) || info->kind != FileKind::kDirectory) continue;
    if (std::ranges::any_of(ancestors, [&](const FileInfo& up) { return up.same_file(*info); })) {
      refuse("{} links back to a directory that contains it. Remove the link.", path);
    }
    ancestors.push_back(*info);
    walk_below(fs, root, child, ancestors, visit);
    ancestors.pop_back();
  }
}

// Returns whether nothing is left at `path` but deleted files that are still open.
bool has_only_deleted_files(FileSystem& fs, const std::string& path) {
  if (is_silly_renamed(base_name(path))) return true;
  const std::optional<FileInfo> info = fs.stat(path, Links::kKeep);
  if (!info || info->kind != FileKind::kDirectory) return !info;
  return std::ranges::all_of(fs.list(path), [&](const std::string& name) {
    return has_only_deleted_files(fs, join_path(path, name));
  });
}

}  // namespace

bool exists(FileSystem& fs, const std::string& path) {
  return fs.stat(path, Links::kKeep).has_value();
}

bool is_directory(FileSystem& fs, const std::string& path) {
  const std::optional<FileInfo> info = fs.stat(path, Links::kFollow);
  return info && info->kind == FileKind::kDirectory;
}

void make_directories(FileSystem& fs, const std::string& path) {
  if (is_directory(fs, path)) return;
  const std::string parent = parent_path(path);
  if (parent != path) make_directories(fs, parent);
  // A FUSE filesystem may go on denying a directory that another host has just made.
  if (!fs.make_directory(path) && exists(fs, path) && !is_directory(fs, path)) {
    fail_storage("create a directory in place of the file", path, ENOTDIR);
  }
  fs.sync_directory(parent);
}

std::unique_ptr<File> create_new(FileSystem& fs, const std::string& path) {
  std::unique_ptr<File> file = fs.create(path);
  if (!file) fail_storage("create", path, EEXIST);
  return file;
}

std::unique_ptr<File> open_existing(FileSystem& fs, const std::string& path) {
  std::unique_ptr<File> file = fs.open(path);
  if (!file) fail_storage("open", path, ENOENT);
  return file;
}

std::optional<std::string> read_file(ReadableFiles& fs, const std::string& path,
                                     std::uint64_t max_bytes) {
  return retry_if_stale([&]() -> std::optional<std::string> {
    const std::unique_ptr<File> file = fs.open(path);
    if (!file) return std::nullopt;
    const std::uint64_t size = file->info().size;
    if (size > max_bytes) {
      fail(ErrorKind::kDamaged, "{} is larger than the limit of {} for such a file.", path,
           readable_bytes(static_cast<double>(max_bytes)));
    }
    std::string contents(size, '\0');
    contents.resize(file->read(0, contents));
    return contents;
  });
}

void replace_file(FileSystem& fs, const std::string& path, std::string_view contents,
                  Durability durability) {
  replace_file(fs, path, std::span(&contents, 1), durability);
}

void replace_file(FileSystem& fs, const std::string& path, std::span<const std::string_view> parts,
                  Durability durability) {
  const std::string temporary = text("{}.{:016x}{}", path, fresh_entropy(), kTransientSuffix);
  const std::unique_ptr<File> file = create_new(fs, temporary);
  try {
    for (const std::string_view part : parts) file->append(part);
    if (durability == Durability::kCached) {
      fs.replace(temporary, path);
      return;
    }
    file->sync();
    durable_rename(fs, temporary, path,
                   {.sync_first = SyncFirst::kNothing, .if_taken = IfTaken::kReplace});
  } catch (const Error&) {
    fs.remove(temporary);
    throw;
  }
}

void remove_tree(FileSystem& fs, const std::string& path) {
  const std::optional<FileInfo> info = fs.stat(path, Links::kKeep);
  if (!info) return;
  if (info->kind == FileKind::kDirectory) {
    for (const std::string& name : fs.list(path)) remove_tree(fs, join_path(path, name));
  }
  try {
    fs.remove(path);
  } catch (const Error& error) {
    // NFS removes such a file when it is closed. The directories above it stay, and are empty.
    const bool is_held = error.system_code() == ENOTEMPTY ||
                         (error.system_code() == EBUSY && is_silly_renamed(base_name(path)));
    if (!is_held || !has_only_deleted_files(fs, path)) throw;
  }
}

void walk_tree(FileSystem& fs, const std::string& root, const TreeVisitor& visit) {
  const std::optional<FileInfo> info = fs.stat(root, Links::kFollow);
  if (!info || info->kind != FileKind::kDirectory) refuse("{} is not a directory.", root);
  std::vector<FileInfo> ancestors{*info};
  walk_below(fs, root, "", ancestors, visit);
}

}  // namespace waypost
