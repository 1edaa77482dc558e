#include "store/bucket_cache.h"

namespace waypost {

std::vector<std::string> BucketCache::use(const std::string& directory, std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(copies_, [&](const Copy& copy) { return copy.directory == directory; });
  std::uint64_t total = bytes;
  std::vector<std::string> surplus;
  for (const Copy& copy : copies_) {
    total += copy.bytes;
    if (total > capacity_bytes_) surplus.push_back(copy.directory);
  }
  copies_.push_front({directory, bytes});
  return surplus;
}

void BucketCache::add(const std::string& directory, std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  copies_.push_front({directory, bytes});
}

void BucketCache::erase(const std::string& directory) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(copies_, [&](const Copy& copy) { return copy.directory == directory; });
}

}  // namespace waypost
