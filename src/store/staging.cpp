#include "store/staging.h"

#include <map>

#include "base/fail.h"
#include "base/random.h"
#include "base/threads.h"
#include "fs/files.h"
#include "store/layout.h"
#include "store/relocation.h"
#include "store/restore.h"

namespace waypost {
namespace {

constexpr std::string_view kLentSuffix = ".lent";

std::string process_prefix() {
  static const std::uint64_t entropy = fresh_entropy();
  return text("{:016x}-", entropy + static_cast<std::uint64_t>(::getpid()));
}

std::string fresh_name_in(std::string_view directory, std::string_view suffix = {}) {
  return join_path(directory, text("{}{:016x}{}", process_prefix(), fresh_entropy(), suffix));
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

// A file with a name outside could change under the checkpoint, so it gives way to a copy.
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

// The tensor files of a manifest, by path.
std::map<std::string, FileEntry> tensor_files_of(const std::optional<Manifest>& manifest) {
  std::map<std::string, FileEntry> files;
  if (!manifest || !manifest->state) return files;
  for (const StoredTensor& tensor : manifest->state->tensors) {
    const FileEntry& entry = manifest->files[tensor.file];
    files.try_emplace(entry.path, entry);
  }
  return files;
}

[[noreturn]] void fail_carried(const std::string& path) {
  fail(ErrorKind::kDamaged, "The checkpoint being saved is damaged: {} is missing or changed.",
       path);
}

// Points the tensors of `earlier` at the same files in `manifest`.
StoredState carry_over_state(Manifest earlier, const Manifest& manifest) {
  std::map<std::string_view, std::size_t> indexes;
  for (std::size_t i = 0; i < manifest.files.size(); ++i) indexes[manifest.files[i].path] = i;
  StoredState state = std::move(earlier.state).value_or(StoredState());
  for (StoredTensor& tensor : state.tensors) {
    const auto found = indexes.find(earlier.files[tensor.file].path);
    if (found == indexes.end()) fail_carried(earlier.files[tensor.file].path);
    tensor.file = found->second;
  }
  return state;
}

// Swaps a tensor file for a link, if the store has the same bytes already.
void share_tensor_file(FileSystem& fs, const std::string& directory, FileEntry& entry,
                       SharedFiles& shared, bool synced) {
  const std::string path = join_path(directory, entry.path);
  const std::string aside = fresh_name_in(directory);
  fs.replace(path, aside);
  shared.provide(directory, entry, [&] {
    fs.replace(aside, path);
    if (!synced) open_existing(fs, path)->sync();
  });
  fs.remove(aside);
}

}  // namespace

std::string make_staging_directory(FileSystem& fs, const std::string& root) {
  return make_in_staging(fs, root, {});
}

std::string lend_staging_directory(FileSystem& fs, const std::string& root) {
  return make_in_staging(fs, root, kLentSuffix);
}

bool is_staged_by_this_process(std::string_view name) { return name.starts_with(process_prefix()); }

std::string stage_files(FileSystem& fs, const std::string& root, const CheckpointSource& source,
                        SharedFiles* stream_with, const std::string& own_directory) {
  const bool streams = source.state && stream_with != nullptr;
  if (source.directory.empty() && source.files.empty() && !streams) return {};
  if (is_lent(fs, root, source.directory)) {
    replace_links_with_copies(fs, source.directory);
    relocate_tensorflow_states(fs, source.directory, Paths::kRelative);
    std::string taken = fresh_name_in(join_path(root, kStagingName));
    fs.replace(source.directory, taken);
    return taken;
  }
  std::string staged = make_staging_directory(fs, root);
  const std::optional<Error> error = error_of([&] {
    if (!source.directory.empty()) copy_tree(fs, source.directory, staged, own_directory);
    write_loose_files(fs, staged, source.files);
    relocate_tensorflow_states(fs, staged, Paths::kRelative);
    if (!streams) return;
    Manifest manifest;
    write_state(fs, staged, *source.state, stream_with, manifest);
    write_manifest(fs, staged, manifest);
  });
  // The commit enters the files anew.
  if (streams) stream_with->forget(staged);
  if (!error) return staged;
  error_of([&] { remove_tree(fs, staged); });
  throw Error(*error);
}

Manifest take_inventory(FileSystem& fs, const PendingCheckpoint& pending, SharedFiles& shared) {
  const std::string& directory = pending.staged_directory;
  std::optional<Manifest> earlier = read_manifest(fs, directory);
  if (earlier) fs.remove(join_path(directory, kManifestName));
  const std::map<std::string, FileEntry> tensor_files = tensor_files_of(earlier);

  Manifest manifest;
  walk_tree(fs, directory, [&](const std::string& relative, const FileInfo& info) {
    if (info.kind == FileKind::kDirectory) {
      manifest.directories.push_back(relative);
    } else if (relative == kMetadataName || relative == kPreprocessorName) {
      open_existing(fs, join_path(directory, relative))->sync();
    } else {
      manifest.files.push_back({relative, info.size});
    }
    return true;
  });
  parallel_for(manifest.files.size(), kDiskThreads, [&](std::size_t i) {
    FileEntry& entry = manifest.files[i];
    const std::string path = join_path(directory, entry.path);
    const auto expected = tensor_files.find(entry.path);
    if (expected == tensor_files.end()) {
      const std::unique_ptr<File> file = open_existing(fs, path);
      file->start_sync();
      entry.xxh3 = hash_file(*file);
      file->sync();
      return;
    }
    entry.xxh3 = pending.streamed ? expected->second.xxh3 : hash_file(*open_existing(fs, path));
    if (entry.xxh3 != expected->second.xxh3) fail_carried(entry.path);
    share_tensor_file(fs, directory, entry, shared, pending.streamed);
  });
  for (const std::string& relative : manifest.directories) {
    fs.sync_directory(join_path(directory, relative));
  }
  if (earlier && earlier->state) manifest.state = carry_over_state(std::move(*earlier), manifest);
  return manifest;
}

}  // namespace waypost
