// The store's part that keeps its root as the cache of a bucket.
#include <ranges>

#include "base/fail.h"
#include "fs/files.h"
#include "store/restore.h"
#include "store/store.h"

namespace waypost {

void Store::mirror_to(Bucket& bucket, std::uint64_t cache_bytes) {
  mirror_.emplace(fs_, bucket);
  cache_bytes_ = cache_bytes;
}

void Store::upload(const std::string& directory) {
  try {
    mirror_->upload(directory, guards_.before_commit);
  } catch (const Error& error) {
    // A new owner may have adopted it.
    if (error.kind() != ErrorKind::kBusy) error_of([&] { mirror_->remove(directory); });
    throw;
  }
  note_cached(directory);
}

void Store::note_cached(const std::string& directory) {
  std::optional<Manifest> manifest;
  error_of([&] { manifest = read_manifest(fs_, directory); });
  if (!manifest) return;
  std::unique_lock lock(mutex_);
  std::erase_if(cached_, [&](const auto& each) { return each.first == directory; });
  std::uint64_t total = manifest->total_bytes();
  std::vector<std::string> surplus;
  for (const auto& [path, bytes] : std::views::reverse(cached_)) {
    total += bytes;
    if (total > cache_bytes_) surplus.push_back(path);
  }
  cached_.emplace_back(directory, manifest->total_bytes());
  lock.unlock();
  // One that is being read, or cannot be removed, is tried again next time.
  for (const std::string& each : surplus) error_of([&] { remove_locally(each, [] {}); });
}

void Store::forget(const std::string& directory) {
  shared_.forget(directory);
  if (!mirror_) return;
  mirror_->forget(directory);
  remove_locally(directory, [] {});
}

void Store::verify(const std::string& directory, std::size_t threads) {
  const auto check = [&] { verify_checkpoint(fs_, directory, threads); };
  if (!mirror_) {
    check();
    return;
  }
  mirror_->fetch(directory);
  if (error_of(check)) {
    // The fault may be only the cache's.
    fs_.remove(join_path(directory, kManifestName));
    mirror_->fetch(directory);
    check();
  }
  note_cached(directory);
}

}  // namespace waypost
