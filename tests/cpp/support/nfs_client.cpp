#include "support/nfs_client.h"

#include <utility>

#include "base/fail.h"
#include "fs/files.h"

namespace waypost {

class NfsClient::Handle final : public File {
 public:
  Handle(NfsClient& client, Inode inode, std::string path)
      : client_(client), inode_(inode), path_(std::move(path)) {
    ++client_.cache_[inode_].opens;
  }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  ~Handle() override {
    const std::scoped_lock lock(client_.server_.mutex);
    error_of([this] { client_.write_back(inode_, path_); });
    if (--client_.cache_[inode_].opens > 0) return;
    const std::optional<std::string> path = client_.disk_.path_of(inode_);
    if (path && base_name(*path).starts_with(".nfs0")) error_of([&] { client_.remove(*path); });
  }

  void append(std::string_view bytes) override {
    const std::scoped_lock lock(client_.server_.mutex);
    client_.cache_[inode_].unwritten += bytes;
  }
  std::size_t read(std::uint64_t offset, std::span<char> into) override {
    const std::scoped_lock lock(client_.server_.mutex);
    return on_server()->read(offset, into);
  }
  FileInfo info() override {
    const std::scoped_lock lock(client_.server_.mutex);
    return on_server()->info();
  }
  void sync() override {
    const std::scoped_lock lock(client_.server_.mutex);
    on_server()->sync();
  }

 private:
  std::unique_ptr<File> on_server() {
    client_.write_back(inode_, path_);
    return client_.disk_.open(client_.path_on_server(inode_, path_));
  }

  NfsClient& client_;
  Inode inode_;
  std::string path_;
};

// Returns false if the server no longer has the file.
bool NfsClient::fetch_attributes(Inode inode, Fetch fetch) {
  Cached& cached = cache_[inode];
  const double now = server_.clock.steady();
  if (fetch == Fetch::kIfExpired && cached.fetched_at &&
      now - *cached.fetched_at < kAttributeSeconds) {
    return true;
  }
  cached.fetched_at.reset();
  const std::optional<std::string> path = disk_.path_of(inode);
  if (!path) return false;
  cached.info = disk_.stat(*path, Links::kKeep).value_or(FileInfo());
  cached.fetched_at = now;
  if (std::exchange(cached.timestamp, server_.timestamps[inode]) != server_.timestamps[inode]) {
    cached.names.clear();
    cached.listing.reset();
  }
  return true;
}

std::optional<NfsClient::Inode> NfsClient::look_up(Inode directory, const std::string& name) {
  if (!fetch_attributes(directory, Fetch::kIfExpired)) return std::nullopt;
  std::map<std::string, std::optional<Inode>>& names = cache_[directory].names;
  if (const auto known = names.find(name); known != names.end()) return known->second;
  const std::optional<std::string> path = disk_.path_of(directory);
  const auto info = path ? disk_.stat(join_path(*path, name), Links::kKeep) : std::nullopt;
  if (info) fetch_attributes(info->inode, Fetch::kAlways);
  return names[name] = info ? std::optional(info->inode) : std::nullopt;
}

// The kernel looks a name up again if it leads to a file that is gone.
std::optional<NfsClient::Inode> NfsClient::resolve(const std::string& path, Fetch fetch) {
  if (path == "/") return fetch_attributes(0, fetch) ? std::optional<Inode>(0) : std::nullopt;
  const std::optional<Inode> directory = resolve(parent_path(path), Fetch::kIfExpired);
  const std::optional<Inode> inode = directory ? look_up(*directory, base_name(path)) : directory;
  if (!directory || !inode || fetch_attributes(*inode, fetch)) return inode;
  cache_[*directory].names.erase(base_name(path));
  return look_up(*directory, base_name(path));
}

std::string NfsClient::path_on_server(Inode inode, const std::string& shown) {
  std::optional<std::string> path = disk_.path_of(inode);
  if (!path) fail_storage("use", shown, ESTALE);
  return std::move(*path);
}

NfsClient::Entry NfsClient::entry_of(const std::string& path) {
  const std::optional<Inode> directory = resolve(parent_path(path), Fetch::kIfExpired);
  if (!directory) fail_storage("find the directory of", path, ENOENT);
  const std::string name = base_name(path);
  return {*directory, name, join_path(path_on_server(*directory, path), name)};
}

// The reply has the timestamps from before and after, so a client tells its own change from others.
void NfsClient::note_change(Inode directory) {
  fetch_attributes(directory, Fetch::kAlways);
  double& timestamp = server_.timestamps[directory];
  timestamp = server_.has_coarse_timestamps ? server_.clock.steady() : timestamp + 1;
  cache_[directory].timestamp = timestamp;
  cache_[directory].listing.reset();
}

void NfsClient::note_change(const Entry& entry) {
  note_change(entry.directory);
  cache_[entry.directory].names.erase(entry.name);
  look_up(entry.directory, entry.name);
}

void NfsClient::write_back(Inode inode, const std::string& shown) {
  const std::string bytes = std::exchange(cache_[inode].unwritten, {});
  if (bytes.empty()) return;
  disk_.open_to_append(path_on_server(inode, shown))->append(bytes);
  fetch_attributes(inode, Fetch::kAlways);
}

void NfsClient::revalidate(const std::string& path) {
  const std::scoped_lock lock(server_.mutex);
  ++revalidations;
  resolve(path, Fetch::kAlways);
}

std::unique_ptr<File> NfsClient::create(const std::string& path) {
  const std::scoped_lock lock(server_.mutex);
  const Entry entry = entry_of(path);
  const std::unique_ptr<File> file = disk_.create(entry.path);
  if (!file) return nullptr;
  note_change(entry);
  return std::make_unique<Handle>(*this, file->info().inode, path);
}

std::unique_ptr<File> NfsClient::open_to_append(const std::string& path) {
  const std::scoped_lock lock(server_.mutex);
  if (std::unique_ptr<File> file = create(path)) return file;
  return std::make_unique<Handle>(*this, disk_.open(entry_of(path).path)->info().inode, path);
}

std::unique_ptr<File> NfsClient::open(const std::string& path) {
  std::unique_lock lock(server_.mutex);
  const std::optional<Inode> inode = resolve(path, Fetch::kAlways);
  if (!inode) return nullptr;
  auto file = std::make_unique<Handle>(*this, *inode, path);
  lock.unlock();  // The hook acts as another host, which takes its own locks first.
  if (after_open.second && path.ends_with(after_open.first)) std::exchange(after_open, {}).second();
  return file;
}

std::optional<FileInfo> NfsClient::stat(const std::string& path, Links /*links*/) {
  const std::scoped_lock lock(server_.mutex);
  const std::optional<Inode> inode = resolve(path, Fetch::kIfExpired);
  if (!inode) return std::nullopt;
  write_back(*inode, path);
  return cache_[*inode].info;
}

// A listing that comes from the server also refreshes the names in it, as READDIRPLUS does.
std::vector<std::string> NfsClient::list(const std::string& directory) {
  const std::scoped_lock lock(server_.mutex);
  const std::optional<Inode> inode = resolve(directory, Fetch::kAlways);
  if (!inode) return {};
  Cached& cached = cache_[*inode];
  if (cached.listing) return *cached.listing;
  const std::vector<std::string> names = disk_.list(path_on_server(*inode, directory));
  for (const std::string& name : names) cached.names.erase(name);
  return cached.listing.emplace(names);
}

bool NfsClient::make_directory(const std::string& path) {
  const std::scoped_lock lock(server_.mutex);
  if (path == "/") return false;
  const Entry entry = entry_of(path);
  if (!disk_.make_directory(entry.path)) return false;
  note_change(entry);
  // A staging directory is made again under a new name until that succeeds.
  return !loses_replies || parent_path(path).ends_with("staging");
}

void NfsClient::copy_file(const std::string& from, const std::string& to, std::uint32_t mode) {
  const std::string contents = read_file(*this, from, SIZE_MAX).value_or("");
  remove(to);
  create_new(*this, to)->append(contents);
  set_mode(to, mode);
}

void NfsClient::set_mode(const std::string& path, std::uint32_t mode) {
  const std::scoped_lock lock(server_.mutex);
  disk_.set_mode(entry_of(path).path, mode);
  resolve(path, Fetch::kAlways);
}

bool NfsClient::link(const std::string& from, const std::string& to) {
  const std::scoped_lock lock(server_.mutex);
  if (!resolve(from, Fetch::kIfExpired)) return false;
  const Entry target = entry_of(to);
  if (!disk_.link(entry_of(from).path, target.path)) return false;
  note_change(target);
  return !loses_replies;
}

void NfsClient::touch(const std::string& path) {
  const std::scoped_lock lock(server_.mutex);
  const std::optional<Inode> inode = resolve(path, Fetch::kAlways);
  if (!inode) return;
  disk_.touch(path_on_server(*inode, path));
  note_change(*inode);
}

void NfsClient::replace(const std::string& from, const std::string& to) {
  const std::scoped_lock lock(server_.mutex);
  if (!resolve(from, Fetch::kIfExpired)) fail_storage("rename", from, ENOENT);
  const Entry source = entry_of(from);
  const Entry target = entry_of(to);
  if (!disk_.list(target.path).empty()) fail_storage("rename", from, ENOTEMPTY);
  disk_.replace(source.path, target.path);
  note_change(source);
  note_change(target);
  if (loses_replies) fail_storage("rename", from, ENOENT);
}

bool NfsClient::rename(const std::string& from, const std::string& to) {
  const std::scoped_lock lock(server_.mutex);
  if (resolve(to, Fetch::kIfExpired)) return false;
  replace(from, to);
  return true;
}

void NfsClient::remove(const std::string& path) {
  const std::scoped_lock lock(server_.mutex);
  const std::optional<Inode> inode = resolve(path, Fetch::kIfExpired);
  if (!inode) return;
  const Entry entry = entry_of(path);
  if (cache_[*inode].opens == 0) {
    disk_.remove(entry.path);
  } else if (entry.name.starts_with(".nfs0")) {
    fail_storage("remove", path, EBUSY);
  } else {
    disk_.replace(entry.path,
                  join_path(parent_path(entry.path), text(".nfs{:016x}00000001", *inode)));
  }
  note_change(entry);
}

// The server has made each change to a directory durable before it answers.
void NfsClient::sync_directory(const std::string& path) {
  const std::scoped_lock lock(server_.mutex);
  if (!resolve(path, Fetch::kAlways)) fail_storage("open", path, ENOENT);
}

}  // namespace waypost
