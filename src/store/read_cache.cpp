#include "store/read_cache.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "fs/files.h"
#include "store/store.h"

namespace waypost {
namespace {

// Other processes fill the cache too, so it is scanned again, in at most this share of the time.
constexpr double kScanningShare = 0.05;

struct ScannedCache {
  std::shared_ptr<BucketCache> copies;
  double stale_at = 0;
};

std::optional<std::uint64_t> cached_bytes(FileSystem& fs, const std::string& directory) {
  std::optional<Manifest> manifest;
  error_of([&] { manifest = read_manifest(fs, directory); });
  return manifest ? std::optional(manifest->total_bytes()) : std::nullopt;
}

std::shared_ptr<BucketCache> scan_copies(FileSystem& fs, const std::vector<std::string>& series,
                                         std::uint64_t cache_bytes) {
  std::multimap<std::int64_t, std::string> by_age;
  for (const std::string& parent : series) {
    if (!is_directory(fs, parent)) continue;
    for (const std::string& name : fs.list(parent)) {
      const std::string path = join_path(parent, name);
      const auto info = checkpoint_id(name) ? fs.stat(path, Links::kKeep) : std::nullopt;
      if (info) by_age.emplace(info->mtime_ns, path);
    }
  }
  auto copies = std::make_shared<BucketCache>(cache_bytes);
  for (const auto& [time, path] : by_age) {
    if (const auto bytes = cached_bytes(fs, path)) copies->add(path, *bytes);
  }
  return copies;
}

std::shared_ptr<BucketCache> copies_under(FileSystem& fs, const std::string& root, bool has_trials,
                                          std::uint64_t cache_bytes) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::uint64_t>, ScannedCache> scanned;
  const std::scoped_lock lock(mutex);
  ScannedCache& cache = scanned[{root, cache_bytes}];
  if (const double began = steady_now(); began >= cache.stale_at) {
    std::vector<std::string> series;
    if (has_trials) {
      const std::string trials = join_path(root, "trials");
      for (const std::string& name : fs.list(trials)) series.push_back(join_path(trials, name));
    } else {
      series.push_back(root);
    }
    cache.copies = scan_copies(fs, series, cache_bytes);
    cache.stale_at = began + (steady_now() - began) / kScanningShare;
  }
  return cache.copies;
}

}  // namespace

void trim_cache_after_download(FileSystem& fs, Bucket& bucket, const std::string& directory,
                               std::uint64_t cache_bytes) {
  const std::optional<std::uint64_t> bytes = cached_bytes(fs, directory);
  if (!bytes || !checkpoint_id(base_name(directory))) return;
  const std::string above = parent_path(parent_path(directory));
  const bool has_trials = base_name(above) == "trials";
  const std::string root = parent_path(has_trials ? above : directory);
  // On a machine that only reads, no owner has made this, and leases need it.
  fs.make_directory(join_path(root, kLeasesName));
  Store store(fs, system_clock(), root, {});
  store.mirror_to(bucket, cache_bytes);
  const std::shared_ptr<BucketCache> copies = copies_under(fs, root, has_trials, cache_bytes);
  for (const std::string& surplus : copies->use(directory, *bytes)) {
    // A search that shares the cache may still be uploading it.
    if (bucket.get(join_path(surplus, kManifestName))) error_of([&] { store.forget(surplus); });
    if (!exists(fs, surplus)) copies->erase(surplus);
  }
}

}  // namespace waypost
