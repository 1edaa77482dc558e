#pragma once

#include <functional>
#include <list>
#include <string>

#include "store/layout.h"
#include "store/mirror.h"
#include "store/staging.h"

namespace waypost {

struct Commit {
  std::string name;  // Of its directory.
  Footprint footprint;
};

// Commits and deletes checkpoint directories under one root. It keeps no list of them: the
// journal does. Safe to call from several threads, for different checkpoints.
class Store {
 public:
  // Both throw if this process may no longer write, and first make durable whatever facts
  // recovery needs in order to understand the change.
  struct Guards {
    std::function<void()> before_commit;
    std::function<void()> before_deletion;
  };

  Store(FileSystem& fs, Clock& clock, std::string root, Guards guards)
      : fs_(fs), root_(std::move(root)), guards_(std::move(guards)), shared_(fs, clock) {}

  // From now on a commit ends with its upload, and the root is a cache of about that size.
  void mirror_to(Bucket& bucket, std::uint64_t cache_bytes);
  // Null without a bucket.
  Mirror* mirror() { return mirror_ ? &*mirror_ : nullptr; }
  // Counts a checkpoint that is in the cache, and makes room by dropping those used longest ago.
  void note_cached(const std::string& directory);
  // Throws kDamaged unless it is sound. With a bucket, it is fetched if need be.
  void verify(const std::string& directory, std::size_t threads);

  SharedFiles& shared_files() { return shared_; }

  // Makes the draft a durable checkpoint in `parent`, which is the root or a directory under it.
  // The rename is the moment of commit. On failure the draft is discarded.
  Commit commit(const PendingCheckpoint& pending, const std::string& parent, std::size_t id,
                Value about);
  void discard(const PendingCheckpoint& pending);
  // Makes a rank's draft a directory in the staging area, and in the bucket if there is one, for
  // another node to commit as a part. Returns its name.
  std::string hand_over(const PendingCheckpoint& pending);
  // The checkpoint vanishes whole, by a rename, before its files are unlinked. False if it stays
  // for now, because a reader holds a lease. Files that the user put there are moved out first.
  bool remove(const std::string& directory);

  // For a checkpoint that another process has deleted. Its copy in a cache goes too.
  void forget(const std::string& directory);

  // Clears what earlier owners left half-written or half-deleted.
  void sweep(bool spare_this_process = false);
  // Looks in `parent` for checkpoint `id`, which may have been renamed but not journaled. Returns
  // it, made durable, if it is sound and `is_ours` accepts its manifest's `about`.
  std::optional<Commit> adopt(const std::string& parent, std::size_t id,
                              const std::function<bool(const Value& about)>& is_ours);

 private:
  Manifest fill(const PendingCheckpoint& pending, const std::string& staged);
  void upload(const std::string& directory);
  bool remove_locally(const std::string& directory, const std::function<void()>& first);
  void rescue_foreign_files(const std::string& directory);
  std::string move_to_trash(const std::string& directory);
  void sync_up_to_root(const std::string& directory);

  FileSystem& fs_;
  std::string root_;
  Guards guards_;
  SharedFiles shared_;
  std::mutex mutex_;
  std::set<std::string> durable_parents_;
  std::optional<Mirror> mirror_;
  std::uint64_t cache_bytes_ = 0;
  std::list<std::pair<std::string, std::uint64_t>> cached_;  // With their sizes, the latest last.
};

// The room that a committed checkpoint takes.
Footprint footprint_of(FileSystem& fs, const std::string& directory, const Manifest& manifest);

}  // namespace waypost
