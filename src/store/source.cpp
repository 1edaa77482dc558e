#include "store/source.h"

#include <algorithm>

#include "base/fail.h"
#include "base/json.h"
#include "base/threads.h"
#include "fs/files.h"
#include "store/layout.h"
#include "store/tensor_files.h"

namespace waypost {

void copy_tree(FileSystem& fs, const std::string& source, const std::string& target,
               const std::string& own_directory) {
  const std::optional<FileInfo> own = fs.stat(own_directory, Links::kFollow);
  const std::optional<FileInfo> target_info = fs.stat(target, Links::kFollow);
  const auto is_in_own_directory = [&](const std::string& path) {
    const std::optional<FileInfo> parent = fs.stat(parent_path(path), Links::kFollow);
    return own && parent && parent->same_file(*own);
  };
  const auto is_ours = [&](const std::string& path) {
    const std::string name = base_name(path);
    if (name == kStagingName || name == kLeasesName) return true;
    if (!is_in_own_directory(path)) return false;
    return exists(fs, join_path(path, kManifestName)) ||
           ((name == kJournalName || name == kHistoryName) &&
            exists(fs, join_path(own_directory, kLeasesName)));
  };
  walk_tree(fs, source, [&](const std::string& relative, const FileInfo& info) {
    const std::string from = join_path(source, relative);
    const std::string to = join_path(target, relative);
    if (info.kind == FileKind::kFile) {
      const bool is_transient = from.ends_with(kTransientSuffix) && is_in_own_directory(from);
      if (!is_transient) fs.copy_file(from, to, info.mode);
      return true;
    }
    if ((target_info && target_info->same_file(info)) || is_ours(from)) return false;
    fs.make_directory(to);
    return true;
  });
}

void write_loose_files(FileSystem& fs, const std::string& directory,
                       const std::vector<LooseFile>& files) {
  for (const LooseFile& file : files) {
    if (!is_contained_path(file.path)) {
      refuse("The path {} leaves the checkpoint's directory.", preview(file.path));
    }
    const std::string path = join_path(directory, file.path);
    if (!file.contents) {
      fs.make_directory(path);
      continue;
    }
    fs.remove(path);
    create_new(fs, path)->append(*file.contents);
    fs.set_mode(path, file.mode);
  }
}

void write_state(FileSystem& fs, const std::string& directory, const StateView& state,
                 SharedFiles* shared, Manifest& manifest, std::string_view name_prefix) {
  std::vector<TensorFile> files = plan_tensor_files(state);
  for (TensorFile& file : files) file.name.insert(0, name_prefix);
  const std::size_t first = manifest.files.size();
  manifest.files.resize(first + files.size());
  // The largest files go first, so that the threads finish together.
  std::vector<const TensorFile*> order;
  order.reserve(files.size());
  for (const TensorFile& file : files) order.push_back(&file);
  std::ranges::stable_sort(order, std::greater(), &TensorFile::size);
  parallel_for(files.size(), kDiskThreads, [&](std::size_t turn) {
    const TensorFileContents contents(state, *order[turn]);
    FileEntry& entry = manifest.files[first + static_cast<std::size_t>(order[turn] - files.data())];
    entry = contents.entry();
    const auto write = [&] {
      const std::unique_ptr<File> file = create_new(fs, join_path(directory, entry.path));
      file->fill(contents.parts());
      file->sync();
    };
    if (shared != nullptr) {
      shared->provide(directory, entry, write);
    } else {
      write();
    }
  });
  manifest.state = locate_tensors(state, files, first);
}

std::unique_ptr<File> write_manifest(FileSystem& fs, const std::string& directory,
                                     const Manifest& manifest) {
  std::unique_ptr<File> file = create_new(fs, join_path(directory, kManifestName));
  file->append(manifest.encode());
  return file;
}

}  // namespace waypost
