#include "store/mirror.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/threads.h"
#include "fs/files.h"
#include "store/staging.h"
#include "store/upload.h"

namespace waypost {
namespace {

// S3 copies no more than this in one request.
constexpr std::uint64_t kMaxCopyBytes = 5'000'000'000;

// Returns whether the objects, which have no manifest, are a part of the whole local checkpoint.
bool is_being_uploaded(FileSystem& fs, const std::string& directory,
                       const std::vector<Bucket::Entry>& objects) {
  return exists(fs, join_path(directory, kManifestName)) &&
         std::ranges::all_of(objects, [&](const Bucket::Entry& object) {
           const auto local = fs.stat(join_path(directory, object.key), Links::kKeep);
           return local && local->size == object.size;
         });
}

}  // namespace

void Mirror::copy_or_send(const std::string& path, const FileEntry& file,
                          const std::function<void()>& send) {
  const bool is_worth_copying =
      !file.xxh3.empty() && file.size >= SharedFiles::kMinBytes && file.size <= kMaxCopyBytes;
  std::unique_lock lock(mutex_);
  const auto known = is_worth_copying ? sent_.find(file.xxh3) : sent_.end();
  const std::string same = known != sent_.end() ? known->second : "";
  lock.unlock();
  if (same.empty() || same == path || !bucket_.copy(same, path, file.size)) send();
  lock.lock();
  if (is_worth_copying) sent_[file.xxh3] = path;
}

void Mirror::upload(const std::string& directory, const std::function<void()>& before_manifest) {
  Upload(*this, directory).finish(before_manifest);
}

bool Mirror::fetch(const std::string& directory, Accept accept) {
  const std::string manifest_path = join_path(directory, kManifestName);
  const std::optional<std::string> json = bucket_.get(manifest_path);
  if (!json && accept == Accept::kOnlyCommitted) return false;
  if (json && json == read_file(fs_, manifest_path, kMaxManifestBytes)) {
    for (const std::string_view replaceable : {kMetadataName, kPreprocessorName}) {
      const std::string path = join_path(directory, replaceable);
      bucket_.download(path, path);
    }
    return true;
  }
  const std::vector<Bucket::Entry> objects = bucket_.list(directory);
  if (objects.empty()) return false;

  make_directories(fs_, parent_path(directory));
  const std::string staged = make_staging_directory(fs_, bucket_.cache());
  try {
    std::set<std::string> directories{staged};
    for (const std::string& each :
         json ? parse_manifest(*json, bucket_.url_of(manifest_path)).directories
              : std::vector<std::string>()) {
      directories.insert(join_path(staged, each));
    }
    for (const Bucket::Entry& object : objects)
      directories.insert(parent_path(join_path(staged, object.key)));
    for (const std::string& each : directories) make_directories(fs_, each);
    // An object that was deleted since the listing is reported when the checkpoint is verified.
    parallel_for(objects.size(), kTransferThreads, [&](std::size_t i) {
      const std::string target = join_path(staged, objects[i].key);
      if (bucket_.download(join_path(directory, objects[i].key), target, objects[i].size))
        open_existing(fs_, target)->sync();
    });
    for (const std::string& each : directories) fs_.sync_directory(each);
    // Another process may have fetched the checkpoint meanwhile, and be reading it.
    const bool has_it = json ? json == read_file(fs_, manifest_path, kMaxManifestBytes)
                             : is_being_uploaded(fs_, directory, objects);
    if (!has_it) {
      remove_tree(fs_, directory);
      if (fs_.rename(staged, directory)) return true;
    }
  } catch (...) {
    error_of([&] { remove_tree(fs_, staged); });
    throw;
  }
  remove_tree(fs_, staged);
  return true;
}

void Mirror::forget(const std::string& directory) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(sent_, [prefix = directory + "/"](const auto& each) {
    return each.second.starts_with(prefix);
  });
}

void Mirror::remove_if_unfinished(const std::string& directory) {
  const auto is_tensor_file = [](const Bucket::Entry& object) {
    const std::string& name = object.key;
    return name.find('/') == std::string::npos && name.find("state-") != std::string::npos &&
           name.ends_with(".safetensors");
  };
  if (std::ranges::all_of(bucket_.list(directory), is_tensor_file)) remove(directory);
}

void Mirror::remove(const std::string& directory) {
  forget(directory);
  const std::string manifest_path = join_path(directory, kManifestName);
  std::vector<std::string> paths;
  if (const std::optional<std::string> json = bucket_.get(manifest_path)) {
    paths = {join_path(directory, kMetadataName), join_path(directory, kPreprocessorName)};
    for (const FileEntry& file : parse_manifest(*json, bucket_.url_of(manifest_path)).files) {
      paths.push_back(join_path(directory, file.path));
    }
    bucket_.remove({manifest_path});
  } else {
    for (const Bucket::Entry& object : bucket_.list(directory))
      paths.push_back(join_path(directory, object.key));
  }
  bucket_.remove(paths);
}

}  // namespace waypost
