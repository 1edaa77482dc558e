#include "experiment/file_sync.h"

#include "base/json.h"
#include "base/threads.h"
#include "fs/files.h"
#include "store/layout.h"

namespace waypost {
namespace {

constexpr std::size_t kTransferThreads = 8;
constexpr std::string_view kRecordName = ".waypost-synced";

bool is_the_engines(const std::string& relative) {
  const std::string_view top = split(relative, '/').front();
  return top == kJournalName || top == kInboxName || top == kIdentityName ||
         top.starts_with(".waypost");
}

// Links and special files are left out, as is what vanishes meanwhile.
void find_files(FileSystem& fs, const std::string& root, const std::string& directory,
                std::map<std::string, FileInfo>& found) {
  for (const std::string& name : fs.list(directory)) {
    const std::string path = join_path(directory, name);
    const std::string relative = path.substr(root.size() + 1);
    const std::optional<FileInfo> info = fs.stat(path, Links::kKeep);
    if (!info || is_the_engines(relative) || checkpoint_above(relative + "/file")) continue;
    if (info->kind == FileKind::kDirectory) find_files(fs, root, path, found);
    if (info->kind == FileKind::kFile) found[path] = *info;
  }
}

}  // namespace

std::optional<std::string> checkpoint_above(const std::string& relative) {
  const std::vector<std::string_view> parts = split(relative, '/');
  if (parts.size() < 4 || parts[0] != kTrialsName || !checkpoint_id(parts[2])) return std::nullopt;
  return text("{}/{}/{}", parts[0], parts[1], parts[2]);
}

void FileSync::load_record() {
  // Without it, the bucket's files all win.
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

// A file that has changed here stays, unless it has changed there too.
bool FileSync::is_outdated(const std::string& path, const Bucket::Entry& object) const {
  const std::optional<FileInfo> own = directory_.fs().stat(path, Links::kKeep);
  const auto known = synced_.find(path);
  if (!own || known == synced_.end()) return true;
  const Synced& last = known->second;
  if (!last.version.empty()) return last.version != object.version;
  return last.describes(*own) || last.size != object.size;
}

std::set<std::string> FileSync::pull(const std::string& directory) {
  FileSystem& fs = directory_.fs();
  const std::string& root = directory_.path();
  std::set<std::string> checkpoints;
  std::map<std::string, Synced> deleted = synced_;
  std::vector<std::string> leftovers;  // Ranks' parts that an earlier owner never committed.
  std::vector<std::pair<std::string, std::string>> wanted;  // Paths and versions.
  for (const Bucket::Entry& object : directory_.bucket()->list(directory)) {
    const std::string path = join_path(directory, object.key);
    const std::string key = path.substr(root.size() + 1);
    if (key.starts_with(kStagingName)) leftovers.push_back(path);
    deleted.erase(path);
    if (const std::optional<std::string> checkpoint = checkpoint_above(key)) {
      checkpoints.insert(join_path(root, *checkpoint));
    } else if (!is_the_engines(key) && is_outdated(path, object)) {
      make_directories(fs, parent_path(path));
      wanted.emplace_back(path, object.version);
    }
  }
  for (const auto& [path, last] : deleted) {
    if (const auto own = fs.stat(path, Links::kKeep); own && last.describes(*own)) fs.remove(path);
    synced_.erase(path);
  }
  parallel_for(wanted.size(), kTransferThreads, [&](std::size_t i) {
    directory_.bucket()->download(wanted[i].first, wanted[i].first);
  });
  for (const auto& [path, version] : wanted) {
    if (const auto own = fs.stat(path, Links::kKeep))
      synced_[path] = {own->size, own->mtime_ns, version};
  }
  directory_.bucket()->remove(leftovers);
  return checkpoints;
}

void FileSync::send_changes(const std::string& directory) {
  FileSystem& fs = directory_.fs();
  std::map<std::string, FileInfo> found;
  find_files(fs, directory_.path(), directory, found);
  std::vector<std::string> changed;
  for (const auto& [path, info] : found) {
    const auto known = synced_.find(path);
    if (known == synced_.end() || !known->second.describes(info)) changed.push_back(path);
  }
  // One file that cannot be sent must not hold back the rest. An outage does.
  std::vector<std::optional<Error>> errors(changed.size());
  parallel_for(changed.size(), kTransferThreads, [&](std::size_t i) {
    errors[i] = error_of([&] { directory_.bucket()->upload(changed[i]); });
    if (errors[i] && errors[i]->system_code() == EAGAIN) throw Error(*errors[i]);
  });
  for (std::size_t i = 0; i < changed.size(); ++i) {
    const FileInfo& info = found[changed[i]];
    if (!errors[i]) {
      synced_[changed[i]] = {info.size, info.mtime_ns};
    } else if (exists(fs, changed[i]) && unsendable_.insert(changed[i]).second) {
      console_.notice(text("{} is only in the cache. {}", changed[i], errors[i]->what()));
    }
  }

  // Only our own are deleted there for having gone here: TensorBoard would read both versions.
  std::vector<std::string> gone;
  const std::string prefix = directory + "/";
  for (auto each = synced_.lower_bound(prefix);
       each != synced_.end() && each->first.starts_with(prefix); ++each) {
    if (each->first.ends_with(kTransientSuffix) && !found.contains(each->first))
      gone.push_back(each->first);
  }
  directory_.bucket()->remove(gone);
  for (const std::string& path : gone) synced_.erase(path);
}

void FileSync::push(const std::string& directory) {
  if (const std::optional<Error> error = error_of([&] { send_changes(directory); })) {
    console_.notice(text("Some logs or other files are only in {}. {}", directory, error->what()));
  }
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
    const std::optional<FileInfo> own = directory_.fs().stat(path, Links::kKeep);
    if (own && last.describes(*own)) directory_.fs().remove(path);
  }
}

}  // namespace waypost
