#include "store/staging.h"

#include <unistd.h>

#include "base/fail.h"
#include "base/random.h"
#include "fs/files.h"
#include "store/layout.h"

namespace waypost {
namespace {

constexpr std::string_view kLentSuffix = ".lent";

std::string process_prefix() {
  static const std::uint64_t entropy = fresh_entropy();
  return text("{:016x}-", entropy + static_cast<std::uint64_t>(::getpid()));
}

std::string make_in_staging(FileSystem& fs, const std::string& root, std::string_view suffix) {
  const std::string area = join_path(root, kStagingName);
  fs.make_directory(area);
  for (;;) {
    std::string path = fresh_name_in(area, suffix);
    if (fs.make_directory(path)) return path;
  }
}

bool is_lent(FileSystem& fs, const std::string& root, const std::string& directory) {
  if (!directory.ends_with(kLentSuffix)) return false;
  const std::optional<FileInfo> area = fs.stat(join_path(root, kStagingName), Links::kFollow);
  const std::optional<FileInfo> parent = fs.stat(parent_path(directory), Links::kFollow);
  return area && parent && area->same_file(*parent);
}

// A file that is also linked from outside could change after the commit, so a copy replaces it.
void replace_links_with_copies(FileSystem& fs, const std::string& directory) {
  walk_tree(fs, directory, [&](const std::string& relative, const FileInfo& target) {
    const std::string path = join_path(directory, relative);
    const FileInfo own = fs.stat(path, Links::kKeep).value_or(target);
    if (own.kind == FileKind::kDirectory || (own.kind == FileKind::kFile && own.links == 1)) {
      return true;
    }
    const std::string copy = fresh_name_in(parent_path(directory));
    if (target.kind == FileKind::kFile) {
      fs.copy_file(path, copy, target.mode);
    } else {
      fs.make_directory(copy);
      copy_tree(fs, path, copy);
      fs.remove(path);
    }
    fs.replace(copy, path);
    return false;
  });
}

}  // namespace

std::string fresh_name_in(std::string_view directory, std::string_view suffix) {
  return join_path(directory, text("{}{:016x}{}", process_prefix(), fresh_entropy(), suffix));
}

std::string make_staging_directory(FileSystem& fs, const std::string& root) {
  return make_in_staging(fs, root, {});
}

std::string make_user_staging_directory(FileSystem& fs, const std::string& root) {
  return make_in_staging(fs, root, kLentSuffix);
}

bool is_staged_by_this_process(std::string_view name) { return name.starts_with(process_prefix()); }

std::string stage_files(FileSystem& fs, const std::string& root, const CheckpointSource& source,
                        SharedFiles* stream_with, const std::string& own_directory) {
  const bool streams = source.state && stream_with != nullptr;
  if (source.directory.empty() && source.files.empty() && !streams) return {};
  if (is_lent(fs, root, source.directory)) {
    replace_links_with_copies(fs, source.directory);
    if (source.on_staged) source.on_staged(fs, source.directory);
    std::string taken = fresh_name_in(join_path(root, kStagingName));
    fs.replace(source.directory, taken);
    return taken;
  }
  std::string staged = make_staging_directory(fs, root);
  const std::optional<Error> error = error_of([&] {
    if (!source.directory.empty()) copy_tree(fs, source.directory, staged, own_directory);
    write_loose_files(fs, staged, source.files);
    if (source.on_staged) source.on_staged(fs, staged);
    if (!streams) return;
    Manifest manifest;
    write_state(fs, staged, *source.state, stream_with, manifest);
    write_manifest(fs, staged, manifest);
  });
  // The commit adds these files to the index again.
  if (streams) stream_with->forget(staged);
  if (!error) return staged;
  error_of([&] { remove_tree(fs, staged); });
  throw Error(*error);
}

}  // namespace waypost
