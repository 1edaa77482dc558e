#include "memory_filesystem.h"

#include <cerrno>

#include "base/files.h"
#include "base/text.h"

namespace waypost {

struct MemoryFileSystem::Node {
  FileInfo info;
  std::string bytes;
  std::string synced_bytes;
  std::map<std::string, std::shared_ptr<Node>> entries;
  std::map<std::string, std::shared_ptr<Node>> synced_entries;

  FileInfo current_info() const {
    FileInfo current = info;
    current.size = bytes.size();
    return current;
  }

  void forget(bool keep_names) {
    bytes = synced_bytes;
    if (keep_names) synced_entries = entries;
    entries = synced_entries;
    for (const auto& [name, node] : entries) node->forget(keep_names);
  }
};

class MemoryFileSystem::Handle final : public File {
 public:
  Handle(MemoryFileSystem& fs, std::shared_ptr<Node> node, std::string path)
      : fs_(fs), node_(std::move(node)), path_(std::move(path)) {}

  void append(std::string_view bytes) override {
    const std::scoped_lock lock(fs_.mutex_);
    // A write that fails has usually got part of the way.
    node_->bytes += bytes.substr(0, bytes.size() / 2);
    fs_.announce("write", path_);
    node_->bytes += bytes.substr(bytes.size() / 2);
  }

  std::size_t read(std::uint64_t offset, std::span<char> into) override {
    const std::scoped_lock lock(fs_.mutex_);
    return offset > node_->bytes.size() ? 0 : node_->bytes.copy(into.data(), into.size(), offset);
  }

  FileInfo info() override {
    const std::scoped_lock lock(fs_.mutex_);
    return node_->current_info();
  }

  void sync() override {
    const std::scoped_lock lock(fs_.mutex_);
    if (fs_.announce("sync", path_)) node_->synced_bytes = node_->bytes;
  }

 private:
  MemoryFileSystem& fs_;
  std::shared_ptr<Node> node_;
  std::string path_;
};

MemoryFileSystem::MemoryFileSystem()
    : root_(std::make_shared<Node>(Node{{.kind = FileKind::kDirectory}})) {}

void MemoryFileSystem::cut_power(bool keep_names) { root_->forget(keep_names); }

bool MemoryFileSystem::announce(std::string_view call, const std::string& path) const {
  return !before_change || before_change(call, path);
}

std::shared_ptr<MemoryFileSystem::Node> MemoryFileSystem::find(const std::string& path) const {
  if (path.empty()) return nullptr;
  std::shared_ptr<Node> node = root_;
  for (const std::string_view part : split(path, '/')) {
    if (part.empty()) continue;
    const auto entry = node->entries.find(std::string(part));
    if (entry == node->entries.end()) return nullptr;
    node = entry->second;
  }
  return node;
}

std::shared_ptr<MemoryFileSystem::Node> MemoryFileSystem::require(const std::string& path) const {
  std::shared_ptr<Node> node = find(path);
  if (!node) fail_storage("find", path, ENOENT);
  return node;
}

std::shared_ptr<MemoryFileSystem::Node> MemoryFileSystem::add(const std::string& path,
                                                              FileKind kind) {
  if (find(path)) return nullptr;
  announce("create", path);
  return require(parent_path(path))->entries[base_name(path)] =
             std::make_shared<Node>(Node{{.kind = kind, .mode = 0644, .inode = next_inode_++}});
}

std::unique_ptr<File> MemoryFileSystem::create(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  return add(path, FileKind::kFile) ? open(path) : nullptr;
}

std::unique_ptr<File> MemoryFileSystem::open_to_append(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  add(path, FileKind::kFile);
  return open(path);
}

std::unique_ptr<File> MemoryFileSystem::open(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Node> node = find(path);
  return node ? std::make_unique<Handle>(*this, std::move(node), path) : nullptr;
}

std::optional<FileInfo> MemoryFileSystem::stat(const std::string& path, Links /*links*/) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Node> node = find(path);
  return node ? std::optional(node->current_info()) : std::nullopt;
}

std::vector<std::string> MemoryFileSystem::list(const std::string& directory) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> names;
  if (const std::shared_ptr<Node> node = find(directory)) {
    for (const auto& [name, entry] : node->entries) names.push_back(name);
  }
  return names;
}

bool MemoryFileSystem::make_directory(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  return add(path, FileKind::kDirectory) != nullptr;
}

void MemoryFileSystem::copy_file(const std::string& from, const std::string& to,
                                 std::uint32_t mode) {
  const std::scoped_lock lock(mutex_);
  if (find(to)) remove(to);
  create(to)->append(require(from)->bytes);
  require(to)->info.mode = mode;
}

void MemoryFileSystem::replace(const std::string& from, const std::string& to) {
  const std::scoped_lock lock(mutex_);
  announce("rename", to);
  require(parent_path(to))->entries[base_name(to)] = require(from);
  require(parent_path(from))->entries.erase(base_name(from));
}

bool MemoryFileSystem::rename(const std::string& from, const std::string& to) {
  const std::scoped_lock lock(mutex_);
  if (find(to)) return false;
  replace(from, to);
  return true;
}

void MemoryFileSystem::remove(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Node> node = find(path);
  if (!node) return;
  announce("remove", path);
  if (!node->entries.empty()) fail_storage("remove", path, ENOTEMPTY);
  require(parent_path(path))->entries.erase(base_name(path));
}

void MemoryFileSystem::sync_directory(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Node> node = require(path);
  if (announce("sync directory", path)) node->synced_entries = node->entries;
}

}  // namespace waypost
