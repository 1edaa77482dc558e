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

// Knows which checkpoints hold which tensor files, so that an unchanged one becomes a hard link
// instead of being written again. Safe to call from several threads.
class SharedFiles {
 public:
  // A smaller file costs less to write than to keep track of.
  static constexpr std::uint64_t kMinBytes = 64U << 10U;

  SharedFiles(FileSystem& fs, Clock& clock) : fs_(fs), clock_(clock) {}

  // A checkpoint from before. Its manifest is not read until a file is needed.
  void add_checkpoint(std::string directory);
  // Makes `entry` exist in `directory`, by a link or else by `write`, which must also sync it.
  // Fills in the entry's copy and mtime.
  void provide(const std::string& directory, FileEntry& entry, const std::function<void()>& write);
  // Like FileSystem::rename, for a directory that may hold some of the files.
  bool rename(const std::string& from, const std::string& to);
  void forget(const std::string& directory);

 private:
  struct Holder {
    const std::string* directory;  // A key of directories_.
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
    std::pair<const std::string, Copies>* contents;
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
  std::set<std::string> claimed_;  // The hashes being provided now.
  std::set<std::string> unread_;
  std::unordered_map<std::string, Copies> by_hash_;
  std::map<std::string, std::vector<Holding>> directories_;
};

}  // namespace waypost
