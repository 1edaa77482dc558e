#include "store/assembly.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/threads.h"
#include "fs/files.h"
#include "store/pieces.h"
#include "store/restore.h"
#include "store/snapshot.h"

namespace waypost {
namespace {

// Returns the tensor files of a manifest, by path.
std::map<std::string, FileEntry> tensor_files_of(const std::optional<Manifest>& manifest) {
  std::map<std::string, FileEntry> files;
  if (!manifest || !manifest->state) return files;
  for (const StoredTensor& tensor : manifest->state->tensors) {
    const FileEntry& entry = manifest->files[tensor.file];
    files.try_emplace(entry.path, entry);
  }
  return files;
}

[[noreturn]] void fail_changed_tensor_file(const std::string& path) {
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
    if (found == indexes.end()) fail_changed_tensor_file(earlier.files[tensor.file].path);
    tensor.file = found->second;
  }
  return state;
}

// Replaces a tensor file with a hard link, if the store has the same bytes already.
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

// Hashes, syncs and lists the staged files. If they came with the manifest of a dict, their tensor
// files must match that manifest, and the dict is carried over.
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
    if (entry.xxh3 != expected->second.xxh3) fail_changed_tensor_file(entry.path);
    share_tensor_file(fs, directory, entry, shared, pending.streamed);
  });
  for (const std::string& relative : manifest.directories) {
    fs.sync_directory(join_path(directory, relative));
  }
  if (earlier && earlier->state) manifest.state = carry_over_state(std::move(*earlier), manifest);
  return manifest;
}

// Moves the files that `own` lists from `from` to `to`. If a file's name is taken there, the file
// is dropped and its path in `own` is cleared.
void move_files(FileSystem& fs, const std::string& from, Manifest& own, const std::string& prefix,
                const std::string& to, Manifest& manifest) {
  for (const std::string& relative : own.directories) {
    // The result does not say who made it: on NFS, a request that is sent twice finds it there.
    fs.make_directory(join_path(to, relative));
    if (std::ranges::count(manifest.directories, relative) == 0 &&
        is_directory(fs, join_path(to, relative))) {
      manifest.directories.push_back(relative);
    }
  }
  const auto tensors = own.tensors_by_file();
  for (std::size_t i = 0; i < own.files.size(); ++i) {
    std::string& path = own.files[i].path;
    const std::string name = tensors[i].empty() ? path : prefix + path;
    path = fs.rename(join_path(from, path), join_path(to, name)) ? name : "";
  }
  for (const std::string& relative : own.directories) fs.sync_directory(join_path(to, relative));
  remove_tree(fs, from);
}

// Moves or writes what another rank has saved into `directory`, and adds it to `manifest`.
void absorb_part(FileSystem& fs, const PendingCheckpoint& part, const std::string& directory,
                 SharedFiles& shared, Manifest& manifest) {
  const std::string prefix = text("rank{}-", part.rank);
  Manifest own;
  if (!part.staged_directory.empty()) {
    own = take_inventory(fs, part, shared);
    shared.forget(part.staged_directory);
    move_files(fs, part.staged_directory, own, prefix, directory, manifest);
  }
  if (part.snapshot) {
    write_state(fs, directory, read_snapshot(part.snapshot->contents()), &shared, own, prefix);
  }
  std::vector<std::size_t> new_indexes;
  for (const FileEntry& file : own.files) {
    new_indexes.push_back(file.path.empty() ? SIZE_MAX : manifest.files.size());
    if (!file.path.empty()) manifest.files.push_back(file);
  }
  if (!own.state || !has_pieces(own.state->structure)) return;
  if (!manifest.state)
    refuse("Rank {} saved a dict, but rank 0 saved only files. Save the same keys on every rank.",
           part.rank);
  StoredState& state = *manifest.state;
  join_pieces(state.structure, own.state->structure, part.rank, state.tensors.size());
  for (StoredTensor& tensor : own.state->tensors) {
    tensor.file = new_indexes[tensor.file];
    if (tensor.file == SIZE_MAX)
      refuse("A file of rank 0 has the name of a tensor file of rank {}. Rename that file.",
             part.rank);
    state.tensors.push_back(std::move(tensor));
  }
}

}  // namespace

Manifest assemble_checkpoint(FileSystem& fs, const PendingCheckpoint& pending,
                             const std::string& directory, SharedFiles& shared) {
  Manifest manifest =
      pending.staged_directory.empty() ? Manifest() : take_inventory(fs, pending, shared);
  if (pending.snapshot) {
    write_state(fs, directory, read_snapshot(pending.snapshot->contents()), &shared, manifest);
  }
  for (const PendingCheckpoint& part : pending.parts) {
    absorb_part(fs, part, directory, shared, manifest);
  }
  if (manifest.state && !pending.parts.empty()) resolve_replicated(*manifest.state);
  return manifest;
}

}  // namespace waypost
