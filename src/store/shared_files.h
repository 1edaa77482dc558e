#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

#include "base/clock.h"
#include "store/manifest.h"

namespace waypost {

// An index of which checkpoints hold which tensor files, so that an unchanged file becomes a hard
// link instead of being written again. The filesystem and the clock must outlive it. It is
// thread-safe.
class SharedFiles {
 public:
  // A smaller file costs less to write than to keep track of.
  static constexpr std::uint64_t kMinBytes = 64U << 10U;

  SharedFiles(FileSystem& fs, Clock& clock) : fs_(fs), clock_(clock) {}

  // Adds an existing checkpoint. Its manifest is not read until a file is needed.
  void add_checkpoint(std::string directory);
  // Creates the file `entry` in `directory`, by a hard link or else by calling `write`, which must
  // also sync it. Fills in the entry's copy and mtime.
  void provide(const std::string& directory, FileEntry& entry, const std::function<void()>& write);
  // Renames a directory as FileSystem::rename does, and keeps the index in step.
  bool rename(const std::string& from, const std::string& to);
  void forget(const std::string& directory);

 private:
  struct Holder {
    const std::string* directory;  // It points to a key of directories_.
    std::string name;
  };
  // One file on disk, with all its names.
  struct Copy {
    std::uint64_t id = 0;
    std::int64_t mtime_ns = 0;
    std::uint64_t checked_inode = 0;
    double checked_at = 0;
    std::list<Holder> holders;
  };
  using Copies = std::list<Copy>;
  struct Holding {
    std::pair<const std::string, Copies>* contents = nullptr;
    Copies::iterator copy;
    std::list<Holder>::iterator holder;
  };

  void read_manifests();
  Copy& remember(const std::string& directory, const FileEntry& entry);
  void release(const std::string& directory);
  std::optional<Copy> link_to_any(const FileEntry& entry, const std::string& path);
  bool passes_check(Copy& copy, const FileEntry& entry, const std::string& path);

  FileSystem& fs_;
  Clock& clock_;
  std::mutex mutex_;
  std::condition_variable claim_ended_;
  std::set<std::string> claimed_;  // The hashes of the files that are being provided.
  std::set<std::string> unread_;
  std::unordered_map<std::string, Copies> by_hash_;
  std::map<std::string, std::vector<Holding>> directories_;
};

}  // namespace waypost
