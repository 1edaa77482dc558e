#include "support/memory_filesystem.h"

#include <cerrno>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "fs/files.h"

namespace waypost {

struct MemoryFileSystem::Node {
  FileInfo info;
  std::string bytes;
  std::string synced_bytes;
  std::size_t settled = 0;  // The bytes before this are synced, or lost to a failed sync.
  std::map<std::string, std::shared_ptr<Node>> entries;
  std::map<std::string, std::shared_ptr<Node>> synced_entries;

  FileInfo current_info() const {
    FileInfo current = info;
    current.size = bytes.size();
    return current;
  }

  void forget(bool keep_names) {
    bytes = synced_bytes;
    settled = bytes.size();
    if (keep_names) synced_entries = entries;
    entries = synced_entries;
    for (const auto& [name, node] : entries) node->forget(keep_names);
  }

  void find_unsynced(std::set<const Node*>& found) const {
    if (settled != bytes.size() || entries != synced_entries) found.insert(this);
    for (const auto* names : {&entries, &synced_entries}) {
      for (const auto& [name, node] : *names) node->find_unsynced(found);
    }
  }

  std::optional<std::string> path_of(std::uint64_t inode, const std::string& own_path) const {
    if (info.inode == inode) return own_path;
    for (const auto& [name, node] : entries) {
      if (auto found = node->path_of(inode, join_path(own_path, name))) return found;
    }
    return std::nullopt;
  }

  using Copies = std::map<const Node*, std::shared_ptr<Node>>;
  std::shared_ptr<Node> after_power_cut(const std::set<const Node*>& written, bool torn,
                                        Copies& copies) const {
    const auto copy = copies[this] = std::make_shared<Node>(Node{info, synced_bytes});
    const bool is_written = written.contains(this);
    if (is_written) copy->bytes = lose_or_keep_tail(true);
    if (is_written && torn && settled < bytes.size()) copy->bytes.pop_back();
    copy->synced_bytes = copy->bytes;
    copy->settled = copy->bytes.size();
    const auto& names = is_written ? entries : synced_entries;
    // A rename is atomic, so a directory is never in two places. The reverse order visits the
    // hidden staging area last, so the directory's other name wins.
    for (auto it = names.rbegin(); it != names.rend(); ++it) {  // NOLINT(*-loop-convert)
      const Node& node = *it->second;
      if (!copies.contains(&node)) {
        copy->entries[it->first] = node.after_power_cut(written, torn, copies);
      } else if (node.info.kind == FileKind::kFile) {
        copy->entries[it->first] = copies[&node];
      }
    }
    copy->synced_entries = copy->entries;
    return copy;
  }

  // Returns what is on the disk after a sync. If the sync failed, Linux marks the pages clean
  // without writing them.
  std::string lose_or_keep_tail(bool keep) const {
    return synced_bytes +
           (keep ? bytes.substr(settled) : std::string(bytes.size() - settled, '\0'));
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
    node_->info.mtime_ns = ++fs_.now_ns;
    fs_.announce("write", path_);
    fs_.bytes_written_ += bytes.size();
    node_->bytes += bytes.substr(bytes.size() / 2);
  }

  std::size_t read(std::uint64_t offset, std::span<char> into) override {
    const std::scoped_lock lock(fs_.mutex_);
    fs_.announce_read("read", path_);
    return offset > node_->bytes.size() ? 0 : node_->bytes.copy(into.data(), into.size(), offset);
  }

  FileInfo info() override {
    const std::scoped_lock lock(fs_.mutex_);
    return node_->current_info();
  }

  void sync() override {
    const std::scoped_lock lock(fs_.mutex_);
    bool skipped = false;
    const auto error = error_of([&] { skipped = !fs_.announce("sync", path_); });
    if (skipped) return;
    // A killed process never made the call.
    if (!error || error->system_code() != ECANCELED) {
      node_->synced_bytes = node_->lose_or_keep_tail(!error);
      node_->settled = node_->bytes.size();
    }
    if (error) throw Error(*error);
  }

 private:
  MemoryFileSystem& fs_;
  std::shared_ptr<Node> node_;
  std::string path_;
};

MemoryFileSystem::MemoryFileSystem()
    : root_(std::make_shared<Node>(Node{{.kind = FileKind::kDirectory}})) {}

void MemoryFileSystem::cut_power(bool keep_names) { root_->forget(keep_names); }

std::vector<std::unique_ptr<MemoryFileSystem>> MemoryFileSystem::power_cut_outcomes() {
  const std::scoped_lock lock(mutex_);
  std::set<const Node*> unsynced;
  root_->find_unsynced(unsynced);
  std::set<std::pair<std::set<const Node*>, bool>> choices{
      {{}, false}, {unsynced, false}, {unsynced, true}};
  for (const Node* node : unsynced) {
    std::set<const Node*> others = unsynced;
    others.erase(node);
    choices.emplace(std::set{node}, false);
    choices.emplace(others, false);
  }
  std::vector<std::unique_ptr<MemoryFileSystem>> outcomes;
  for (const auto& [written, torn] : choices) {
    MemoryFileSystem& outcome = *outcomes.emplace_back(std::make_unique<MemoryFileSystem>());
    Node::Copies copies;
    outcome.root_ = root_->after_power_cut(written, torn, copies);
    outcome.next_inode_ = next_inode_;
    outcome.now_ns = now_ns;
    outcome.has_hard_links = has_hard_links;
  }
  return outcomes;
}

void MemoryFileSystem::rot(const std::string& path) { require(path)->bytes.back() ^= 1; }

std::optional<std::string> MemoryFileSystem::path_of(std::uint64_t inode) {
  const std::scoped_lock lock(mutex_);
  return root_->path_of(inode, "/");
}

void MemoryFileSystem::announce_read(std::string_view call, const std::string& path) const {
  if (before_read) before_read(call, path);
}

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
  return require(parent_path(path))->entries[base_name(path)] = std::make_shared<Node>(
             Node{{.kind = kind, .mode = 0644, .inode = next_inode_++, .mtime_ns = ++now_ns}});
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
  announce_read("open", path);
  std::shared_ptr<Node> node = find(path);
  return node ? std::make_unique<Handle>(*this, std::move(node), path) : nullptr;
}

std::optional<FileInfo> MemoryFileSystem::stat(const std::string& path, Links /*links*/) {
  const std::scoped_lock lock(mutex_);
  announce_read("inspect", path);
  const std::shared_ptr<Node> node = find(path);
  return node ? std::optional(node->current_info()) : std::nullopt;
}

std::vector<std::string> MemoryFileSystem::list(const std::string& directory) {
  const std::scoped_lock lock(mutex_);
  announce_read("list", directory);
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
  set_mode(to, mode);
}

void MemoryFileSystem::set_mode(const std::string& path, std::uint32_t mode) {
  const std::scoped_lock lock(mutex_);
  require(path)->info.mode = mode;
}

bool MemoryFileSystem::link(const std::string& from, const std::string& to) {
  const std::scoped_lock lock(mutex_);
  return has_hard_links && !find(to) && !error_of([&] {
           announce("link", to);
           require(parent_path(to))->entries[base_name(to)] = require(from);
         });
}

void MemoryFileSystem::touch(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  if (const std::shared_ptr<Node> node = find(path)) node->info.mtime_ns = ++now_ns;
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
