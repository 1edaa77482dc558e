#include "store/staging.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/files.h"
#include "base/random.h"
#include "base/threads.h"
#include "store/restore.h"
#include "store/tensor_files.h"

namespace waypost {
namespace {

// These threads mostly wait for the disk, so their number does not follow the CPU count.
constexpr std::size_t kDiskThreads = 4;

// Points the tensors of `earlier` at the same files in `manifest`.
StoredState carry_over_state(Manifest earlier, const Manifest& manifest) {
  std::map<std::string_view, std::size_t> indexes;
  for (std::size_t i = 0; i < manifest.files.size(); ++i) indexes[manifest.files[i].path] = i;
  StoredState state = std::move(earlier.state).value_or(StoredState());
  for (StoredTensor& tensor : state.tensors) {
    const FileEntry& expected = earlier.files[tensor.file];
    const auto found = indexes.find(expected.path);
    if (found == indexes.end() || manifest.files[found->second].xxh3 != expected.xxh3) {
      fail(ErrorKind::kDamaged, "The checkpoint being saved is damaged: {} is missing or changed.",
           expected.path);
    }
    tensor.file = found->second;
  }
  return state;
}

void fill_directory(FileSystem& fs, const CheckpointSource& source, const std::string& directory,
                    bool with_state, const std::string& own_directory) {
  if (!source.directory.empty()) copy_tree(fs, source.directory, directory, own_directory);
  if (source.state && with_state) {
    Manifest manifest;
    write_state(fs, directory, *source.state, manifest);
    write_manifest(fs, directory, manifest);
  }
  if (!source.metadata.empty()) {
    replace_file(fs, join_path(directory, kMetadataName), source.metadata, Durability::kCached);
  }
}

}  // namespace

std::string make_staging_directory(FileSystem& fs, const std::string& root) {
  const std::string area = join_path(root, kStagingName);
  fs.make_directory(area);
  for (;;) {
    std::string path = join_path(area, text("{:016x}", fresh_entropy()));
    if (fs.make_directory(path)) return path;
  }
}

void copy_tree(FileSystem& fs, const std::string& source, const std::string& target,
               const std::string& own_directory) {
  const std::optional<FileInfo> own = fs.stat(own_directory, Links::kFollow);
  const std::optional<FileInfo> target_info = fs.stat(target, Links::kFollow);
  const auto is_own_checkpoint = [&](const std::string& path) {
    const std::optional<FileInfo> parent = fs.stat(parent_path(path), Links::kFollow);
    return own && parent && parent->same_file(*own) && exists(fs, join_path(path, kManifestName));
  };
  walk_tree(fs, source, [&](const std::string& relative, const FileInfo& info) {
    const std::string from = join_path(source, relative);
    const std::string to = join_path(target, relative);
    if (info.kind == FileKind::kFile) {
      fs.copy_file(from, to, info.mode);
      return true;
    }
    const bool is_target = target_info && target_info->same_file(info);
    if (is_target || base_name(relative) == kStagingName || is_own_checkpoint(from)) return false;
    fs.make_directory(to);
    return true;
  });
}

std::string stage_files(FileSystem& fs, const std::string& root, const CheckpointSource& source,
                        bool state_is_snapshotted, const std::string& own_directory) {
  const bool streams_state = source.state && !state_is_snapshotted;
  if (source.directory.empty() && source.metadata.empty() && !streams_state) return {};
  std::string staged = make_staging_directory(fs, root);
  try {
    fill_directory(fs, source, staged, !state_is_snapshotted, own_directory);
  } catch (const Error&) {
    remove_tree(fs, staged);
    throw;
  }
  return staged;
}

void export_source(FileSystem& fs, const CheckpointSource& source, const std::string& target) {
  make_directories(fs, target);
  const std::string manifest_path = join_path(target, kManifestName);
  fs.remove(manifest_path);
  if (source.state) {
    for (const TensorFile& file : plan_tensor_files(*source.state))
      fs.remove(join_path(target, file.name));
  }
  fill_directory(fs, source, target, true, {});
  // A copy of plain files is the user's to edit, and is the same tree that they saved.
  const std::optional<Manifest> manifest = read_manifest(fs, target);
  if (manifest && !manifest->state) fs.remove(manifest_path);
}

void write_state(FileSystem& fs, const std::string& directory, const StateView& state,
                 Manifest& manifest) {
  const std::vector<TensorFile> files = plan_tensor_files(state);
  const std::size_t first = manifest.files.size();
  manifest.files.resize(first + files.size());
  parallel_for(files.size(), kDiskThreads, [&](std::size_t i) {
    manifest.files[first + i] = {files[i].name, files[i].size, files[i].hash(state)};
    const std::unique_ptr<File> file = create_new(fs, join_path(directory, files[i].name));
    files[i].write(state, *file);
    file->sync();
  });
  StoredState stored{state.structure, std::vector<StoredTensor>(state.tensors.size())};
  for (std::size_t i = 0; i < files.size(); ++i) {
    for (std::size_t k = 0; k < files[i].tensors.size(); ++k) {
      const std::size_t tensor = files[i].tensors[k];
      stored.tensors[tensor] = {state.tensors[tensor], first + i, files[i].offsets[k]};
    }
  }
  manifest.state = std::move(stored);
}

Manifest take_inventory(FileSystem& fs, const std::string& directory) {
  std::optional<Manifest> earlier = read_manifest(fs, directory);
  if (earlier) fs.remove(join_path(directory, kManifestName));

  Manifest manifest;
  walk_tree(fs, directory, [&](const std::string& relative, const FileInfo& info) {
    if (info.kind == FileKind::kDirectory) {
      manifest.directories.push_back(relative);
    } else if (relative == kMetadataName) {
      open_existing(fs, join_path(directory, relative))->sync();
    } else {
      manifest.files.push_back({relative, info.size});
    }
    return true;
  });
  parallel_for(manifest.files.size(), kDiskThreads, [&](std::size_t i) {
    const auto file = open_existing(fs, join_path(directory, manifest.files[i].path));
    file->start_sync();
    manifest.files[i].xxh3 = hash_file(*file);
    file->sync();
  });
  for (const std::string& relative : manifest.directories) {
    fs.sync_directory(join_path(directory, relative));
  }
  if (earlier && earlier->state) manifest.state = carry_over_state(std::move(*earlier), manifest);
  return manifest;
}

void write_manifest(FileSystem& fs, const std::string& directory, const Manifest& manifest) {
  const std::unique_ptr<File> file = create_new(fs, join_path(directory, kManifestName));
  file->append(manifest.encode());
  file->sync();
  fs.sync_directory(directory);
}

}  // namespace waypost
