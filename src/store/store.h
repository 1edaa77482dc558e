#pragma once

#include <functional>
#include <string>

#include "base/filesystem.h"
#include "store/buffer_pool.h"
#include "store/state.h"

namespace waypost {

// A checkpoint that no longer depends on the trainer's memory or files, and is not yet committed.
struct Draft {
  std::string staged_directory;  // From make_staging_directory. May be empty.
  BufferHold snapshot;           // May be null.
};

struct Commit {
  std::string name;  // Of its directory.
  std::uint64_t bytes = 0;
};

// "checkpoint_000007". A suffix steps around a directory of that name that someone else made.
std::string checkpoint_name(std::size_t id, std::size_t collisions = 0);

// Commits and deletes checkpoint directories under one root. It keeps no list of them: the
// journal does. Safe to call from several threads, for different checkpoints.
class Store {
 public:
  // `check_owned` runs just before each commit and deletion. It makes the journal durable, so that
  // recovery knows of every directory it can find, and throws if this process may no longer write.
  Store(FileSystem& fs, std::string root, std::function<void()> check_owned)
      : fs_(fs), root_(std::move(root)), check_owned_(std::move(check_owned)) {}

  // Makes the draft a durable checkpoint in `parent`, which is the root or a directory under it.
  // The rename is the moment of commit. On failure the draft is discarded.
  Commit commit(const Draft& draft, const std::string& parent, std::size_t id, Value about);
  void discard(const Draft& draft);
  // The checkpoint vanishes whole, by a rename, before its files are unlinked.
  void remove(const std::string& directory);

  // Clears what earlier owners left half-written or half-deleted.
  void sweep();
  // Looks in `parent` for checkpoint `id`, which may have been renamed but not journaled. Returns
  // it, made durable, if it is sound and `is_ours` accepts its manifest's `about`.
  std::optional<Commit> adopt(const std::string& parent, std::size_t id,
                              const std::function<bool(const Value& about)>& is_ours);

 private:
  void sync_up_to_root(std::string directory);

  FileSystem& fs_;
  std::string root_;
  std::function<void()> check_owned_;
};

}  // namespace waypost
