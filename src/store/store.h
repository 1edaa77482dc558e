#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "store/bucket_cache.h"
#include "store/layout.h"
#include "store/mirror.h"
#include "store/staging.h"

namespace waypost {

class Upload;

// A checkpoint that is durable under its final name.
struct Commit {
  std::string name;  // The name of the checkpoint's directory.
  Footprint footprint;
};

// Whose entries in the staging area a sweep removes.
enum class SweepScope : std::uint8_t { kAllProcesses, kOtherProcesses };

// Commits and deletes checkpoint directories under one root. It keeps no list of them, because the
// journal does. The filesystem, the clock and the bucket must outlive it. Several threads may call
// it at once, for different checkpoints.
class Store {
 public:
  // Each guard throws if this process has lost the right to write. It also makes durable the facts
  // that recovery needs in order to understand the coming change.
  struct Guards {
    std::function<void()> before_commit;
    std::function<void()> before_deletion;
  };

  Store(FileSystem& fs, Clock& clock, std::string root, Guards guards)
      : fs_(fs), root_(std::move(root)), guards_(std::move(guards)), shared_(fs, clock) {}

  // Makes every commit end with an upload, and the root a cache of about `cache_bytes`. Call it
  // before any other method.
  void mirror_to(Bucket& bucket, std::uint64_t cache_bytes);
  // Returns null if there is no bucket.
  Mirror* mirror() { return mirror_ ? &*mirror_ : nullptr; }
  SharedFiles& shared_files() { return shared_; }

  // Makes `pending` a durable checkpoint in `parent`, which is the root or a directory under it.
  // The rename is the moment of commit. A failure discards `pending`.
  Commit commit(const PendingCheckpoint& pending, const std::string& parent, std::size_t id,
                Value about);
  // Deletes the staged files of a checkpoint that will not be committed. It never throws.
  void discard(const PendingCheckpoint& pending);
  // Turns one rank's pending checkpoint into a directory that another node can commit as a part,
  // and returns the directory's name. It is in the staging area of the bucket, or else of the root.
  std::string hand_over(const PendingCheckpoint& pending);

  // Throws kDamaged unless the checkpoint is sound. With a bucket, it fetches the checkpoint first.
  void verify(const std::string& directory, std::size_t threads);
  // Counts a local copy of a bucket's checkpoint, and evicts the least recently used copies that
  // exceed the cache's capacity. Without a bucket it does nothing.
  void note_cached(const std::string& directory);

  // Deletes a checkpoint. A rename takes it away whole before its files are unlinked, and files
  // that the user added are moved out first. Returns false, and deletes nothing, if a reader has a
  // lease.
  bool remove(const std::string& directory);
  // Drops a checkpoint that another process has deleted from the indexes and from the cache.
  void forget(const std::string& directory);

  // Removes what earlier owners left half-written or half-deleted.
  void sweep(SweepScope scope = SweepScope::kAllProcesses);
  // Looks in `parent` for checkpoint `id`, which may have been renamed but not journaled. Makes it
  // durable and returns it, if `is_ours` accepts its manifest's `about` and it is sound.
  std::optional<Commit> adopt(const std::string& parent, std::size_t id,
                              const std::function<bool(const Value& about)>& is_ours);

 private:
  std::unique_ptr<Upload> upload_ahead(const PendingCheckpoint& pending,
                                       const std::string& directory);
  void upload(const std::string& directory, std::unique_ptr<Upload> begun);
  bool remove_locally(const std::string& directory, const std::function<void()>& when_unleased);
  void rescue_foreign_files(const std::string& directory);
  std::string move_to_trash(const std::string& directory);
  void sync_ancestors_once(const std::string& directory);

  FileSystem& fs_;
  std::string root_;
  Guards guards_;
  SharedFiles shared_;
  std::optional<Mirror> mirror_;
  std::optional<BucketCache> cache_;  // It is set whenever mirror_ is.

  std::mutex mutex_;  // Guards durable_parents_.
  std::set<std::string> durable_parents_;
};

// Returns the disk space that a committed checkpoint takes.
Footprint footprint_of(FileSystem& fs, const std::string& directory, const Manifest& manifest);

}  // namespace waypost
