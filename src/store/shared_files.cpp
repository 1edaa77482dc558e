#include "store/shared_files.h"

#include <algorithm>

#include "base/fail.h"
#include "base/random.h"
#include "fs/files.h"
#include "store/restore.h"

namespace waypost {
namespace {

// Corruption of a shared file damages every checkpoint that has it, so the file is hashed again
// before a link if its last check is older than this.
constexpr double kTrustSeconds = 600;
// Giving up soon keeps the cost flat where no link can be made.
constexpr std::size_t kMaxLinkAttempts = 3;

// The id is small enough for a reader that parses numbers as doubles.
std::uint64_t fresh_copy_id() { return (fresh_entropy() >> 12U) + 1; }

}  // namespace

void SharedFiles::add_checkpoint(std::string directory) {
  const std::scoped_lock lock(mutex_);
  if (!directories_.contains(directory)) unread_.insert(std::move(directory));
}

void SharedFiles::provide(const std::string& directory, FileEntry& entry,
                          const std::function<void()>& write) {
  entry.copy = 0;
  if (entry.size < kMinBytes) {
    write();
    return;
  }
  // Trials that save the same weights together wait for the first, and then link.
  std::unique_lock lock(mutex_);
  read_manifests();
  claim_ended_.wait(lock, [&] { return claimed_.insert(entry.xxh3).second; });
  lock.unlock();

  const std::string path = join_path(directory, entry.path);
  std::optional<Copy> copy;
  const std::optional<Error> error = error_of([&] {
    copy = link_to_any(entry, path);
    if (copy && passes_check(*copy, entry, path)) return;
    if (copy) fs_.remove(path);
    write();
    const FileInfo info = fs_.stat(path, Links::kKeep).value_or(FileInfo());
    copy = Copy{fresh_copy_id(), info.mtime_ns, info.inode, clock_.steady()};
  });

  lock.lock();
  claimed_.erase(entry.xxh3);
  claim_ended_.notify_all();
  if (error) throw Error(*error);
  entry.copy = copy->id;
  entry.mtime_ns = copy->mtime_ns;
  Copy& known = remember(directory, entry);
  known.checked_inode = copy->checked_inode;
  known.checked_at = copy->checked_at;
}

// Tries the newest holders first. It holds the lock, so that no holder is renamed meanwhile.
std::optional<SharedFiles::Copy> SharedFiles::link_to_any(const FileEntry& entry,
                                                          const std::string& path) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_hash_.find(entry.xxh3);
  if (found == by_hash_.end()) return std::nullopt;
  std::size_t attempts = 0;
  for (const Copy& copy : found->second) {
    for (const Holder& holder : copy.holders) {
      if (fs_.link(join_path(*holder.directory, holder.name), path)) {
        return Copy{copy.id, copy.mtime_ns, copy.checked_inode, copy.checked_at};
      }
      if (++attempts == kMaxLinkAttempts) return std::nullopt;
    }
  }
  return std::nullopt;
}

// A file is touched when it fails a check, so its mtime rules it out from then on.
bool SharedFiles::passes_check(Copy& copy, const FileEntry& entry, const std::string& path) {
  const FileInfo info = fs_.stat(path, Links::kKeep).value_or(FileInfo());
  if (info.kind != FileKind::kFile || info.size != entry.size || info.mtime_ns != copy.mtime_ns) {
    return false;
  }
  const double now = clock_.steady();
  if (info.inode == copy.checked_inode && now - copy.checked_at < kTrustSeconds) return true;
  std::string hash;
  error_of([&] { hash = hash_file(*open_existing(fs_, path)); });
  if (hash != entry.xxh3) {
    fs_.touch(path);
    return false;
  }
  copy.checked_inode = info.inode;
  copy.checked_at = now;
  return true;
}

void SharedFiles::read_manifests() {
  for (const std::string& directory : std::exchange(unread_, {})) {
    std::optional<Manifest> manifest;
    error_of([&] { manifest = read_manifest(fs_, directory); });
    if (!manifest) continue;
    for (const FileEntry& entry : manifest->files) {
      if (entry.copy != 0) remember(directory, entry);
    }
  }
}

SharedFiles::Copy& SharedFiles::remember(const std::string& directory, const FileEntry& entry) {
  auto& contents = *by_hash_.try_emplace(entry.xxh3).first;
  Copies& copies = contents.second;
  auto copy = std::ranges::find(copies, entry.copy, &Copy::id);
  if (copy == copies.end()) copy = copies.insert(copy, Copy{entry.copy, entry.mtime_ns});
  copies.splice(copies.begin(), copies, copy);
  auto& [key, holdings] = *directories_.try_emplace(directory).first;
  copy->holders.push_front({&key, entry.path});
  holdings.push_back({&contents, copy, copy->holders.begin()});
  return *copy;
}

bool SharedFiles::rename(const std::string& from, const std::string& to) {
  std::unique_lock lock(mutex_);
  if (!directories_.contains(from)) {
    lock.unlock();
    return fs_.rename(from, to);
  }
  if (!fs_.rename(from, to)) return false;
  // The map's node keeps its address, so the holders' pointers stay valid.
  auto node = directories_.extract(from);
  node.key() = to;
  release(to);
  directories_.insert(std::move(node));
  return true;
}

void SharedFiles::forget(const std::string& directory) {
  const std::scoped_lock lock(mutex_);
  release(directory);
}

void SharedFiles::release(const std::string& directory) {
  unread_.erase(directory);
  const auto found = directories_.find(directory);
  if (found == directories_.end()) return;
  for (const auto& [contents, copy, holder] : found->second) {
    copy->holders.erase(holder);
    if (copy->holders.empty()) contents->second.erase(copy);
    if (contents->second.empty()) by_hash_.erase(by_hash_.find(contents->first));
  }
  directories_.erase(found);
}

}  // namespace waypost
