#pragma once

#include <cstdint>
#include <list>
#include <mutex>
#include <string>
#include <vector>

namespace waypost {

// Tracks which of a bucket's checkpoints have a local copy, and chooses the least recently used
// ones for eviction. It does no I/O: its owner deletes the copies. Thread-safe.
class BucketCache {
 public:
  explicit BucketCache(std::uint64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  // Marks a copy as the most recently used, and returns the other copies that exceed the capacity.
  // Those stay listed until `erase`, so one that cannot be deleted is returned again next time.
  std::vector<std::string> use(const std::string& directory, std::uint64_t bytes);
  // Lists a copy that is not listed yet, as the most recently used.
  void add(const std::string& directory, std::uint64_t bytes);
  void erase(const std::string& directory);

 private:
  struct Copy {
    std::string directory;
    std::uint64_t bytes = 0;
  };

  std::uint64_t capacity_bytes_;
  std::mutex mutex_;
  std::list<Copy> copies_;  // The most recently used comes first.
};

}  // namespace waypost
