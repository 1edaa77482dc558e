#include "experiment/file_sync.h"

#include <cerrno>
#include <utility>

#include "base/fail.h"
#include "base/json.h"
#include "base/threads.h"
#include "fs/files.h"
#include "store/layout.h"

namespace waypost {
namespace {

constexpr std::size_t kTransferThreads = 8;
constexpr std::string_view kRecordName = ".waypost-synced";

}  // namespace

void FileSync::load_record() {
  // If the record is damaged, the next pull only downloads more than it needs to.
  error_of([this] {
    const auto json =
        read_file(directory_.fs(), join_path(directory_.path(), kRecordName), UINT64_MAX);
    const Value record = parse_json(json.value_or("[]"));
    for (const Value& each : record.list()) {
      const Value::List& row = each.list();
      synced_[join_path(directory_.path(), row.at(0).string())] = {
          row.at(1).count(), row.at(2).integer(), row.at(3).string()};
    }
  });
}

void FileSync::store_record() const {
  Value::List rows;
  for (const auto& [path, file] : synced_) {
    rows.emplace_back(Value::List{path.substr(directory_.path().size() + 1), file.size,
                                  file.mtime_ns, file.version});
  }
  replace_file(directory_.fs(), join_path(directory_.path(), kRecordName), to_json(std::move(rows)),
               Durability::kCached);
}

// A file that has changed in the cache is kept, unless it has also changed in the bucket.
bool FileSync::is_outdated(const std::string& path, const Bucket::Entry& object) const {
  const std::optional<FileInfo> local = directory_.fs().stat(path, Links::kKeep);
  const auto known = synced_.find(path);
  if (!local || known == synced_.end()) return true;
  const Synced& last = known->second;
  if (!last.version.empty()) return last.version != object.version;
  return last.matches(*local) || last.size != object.size;
}

std::set<std::string> FileSync::pull(const std::string& directory) {
  FileSystem& fs = directory_.fs();
  const std::string& root = directory_.path();
  std::set<std::string> checkpoints;
  std::map<std::string, Synced> deleted = synced_;  // What the listing lacks stays in here.
  std::vector<std::string> leftovers;  // Ranks' parts that an earlier owner never committed.
  std::vector<Bucket::Entry> wanted;   // Each key is a path in the cache.
  for (const Bucket::Entry& object : directory_.bucket()->list(directory)) {
    const std::string path = join_path(directory, object.key);
    const std::string key = path.substr(root.size() + 1);
    if (key.starts_with(kStagingName)) leftovers.push_back(path);
    deleted.erase(path);
    if (const std::optional<std::string> checkpoint = checkpoint_above(key)) {
      checkpoints.insert(join_path(root, *checkpoint));
    } else if (!is_engine_path(key) && is_outdated(path, object)) {
      make_directories(fs, parent_path(path));
      wanted.push_back({path, object.size, object.version});
    }
  }
  for (const auto& [path, last] : deleted) {
    if (const auto local = fs.stat(path, Links::kKeep); local && last.matches(*local))
      fs.remove(path);
    synced_.erase(path);
  }
  parallel_for(wanted.size(), kTransferThreads, [&](std::size_t i) {
    directory_.bucket()->download(wanted[i].key, wanted[i].key, wanted[i].size);
  });
  for (const auto& [path, size, version] : wanted) {
    if (const auto local = fs.stat(path, Links::kKeep))
      synced_[path] = {local->size, local->mtime_ns, version};
  }
  directory_.bucket()->remove(leftovers);
  return checkpoints;
}

void FileSync::upload_changed(const Files& files) {
  std::vector<std::string> changed;
  for (const auto& [path, info] : files) {
    const auto known = synced_.find(path);
    if (known == synced_.end() || !known->second.matches(info)) changed.push_back(path);
  }
  // A file that cannot be sent must not hold back the others, but an outage ends the upload.
  std::vector<std::optional<Error>> errors(changed.size());
  parallel_for(changed.size(), kTransferThreads, [&](std::size_t i) {
    errors[i] =
        error_of([&] { directory_.bucket()->upload(changed[i], files.at(changed[i]).size); });
    if (errors[i] && errors[i]->system_code() == EAGAIN) throw Error(*errors[i]);
  });
  for (std::size_t i = 0; i < changed.size(); ++i) {
    const FileInfo& info = files.at(changed[i]);
    if (!errors[i]) {
      synced_[changed[i]] = {info.size, info.mtime_ns};
    } else if (exists(directory_.fs(), changed[i]) && failed_uploads_.insert(changed[i]).second) {
      console_.notice(text("{} is only in the cache. {}", changed[i], errors[i]->what()));
    }
  }
}

// Of the files that have left the cache, only Waypost's own are deleted from the bucket. Otherwise
// TensorBoard would read an old event file as well as its replacement.
void FileSync::delete_replaced(const std::string& directory, const Files& files) {
  std::vector<std::string> gone;
  const std::string prefix = directory + "/";
  for (auto each = synced_.lower_bound(prefix);
       each != synced_.end() && each->first.starts_with(prefix); ++each) {
    if (each->first.ends_with(kTransientSuffix) && !files.contains(each->first)) {
      gone.push_back(each->first);
    }
  }
  directory_.bucket()->remove(gone);
  for (const std::string& path : gone) synced_.erase(path);
}

void FileSync::push(const std::string& directory) {
  const std::optional<Error> error = error_of([&] {
    const Files files = scan_files(directory_.fs(), directory_.path(), directory).loose_files;
    upload_changed(files);
    delete_replaced(directory, files);
  });
  if (error) {
    console_.notice(text("Some logs or other files are only in {}. {}", directory, error->what()));
  }
}

void FileSync::push_experiment_files() {
  upload_changed(scan_experiment_files(directory_.fs(), directory_.path()).loose_files);
}

void FileSync::note_versions() {
  for (const Bucket::Entry& object : directory_.bucket()->list(directory_.path())) {
    const auto known = synced_.find(join_path(directory_.path(), object.key));
    const bool was_sent = known != synced_.end() && known->second.version.empty();
    if (was_sent && known->second.size == object.size) known->second.version = object.version;
  }
}

void FileSync::drop_local_copies() {
  for (const auto& [path, last] : std::exchange(synced_, {})) {
    const std::optional<FileInfo> local = directory_.fs().stat(path, Links::kKeep);
    if (local && last.matches(*local)) directory_.fs().remove(path);
  }
}

}  // namespace waypost
