#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <utility>

#include "waypost/error.h"
#include "waypost/metrics.h"

namespace waypost::inline v1 {

// A verified checkpoint. Retention does not delete it while a copy of this object exists. It is
// thread-safe.
class Checkpoint {
 public:
  // The checkpoint's directory. Only read from it.
  const std::filesystem::path& path() const { return path_; }

 private:
  friend class CheckpointManager;
  Checkpoint(std::filesystem::path path, std::shared_ptr<const void> lease)
      : path_(std::move(path)), lease_(std::move(lease)) {}

  std::filesystem::path path_;
  std::shared_ptr<const void> lease_;
};

// Which checkpoints to keep: the best `num_to_keep`, and the newest. Without a score, newer is
// better.
struct Retention {
  std::optional<std::size_t> num_to_keep = std::nullopt;
  std::optional<std::string> score_attribute = std::nullopt;
  bool lower_is_better = false;
  std::optional<std::uint64_t> max_bytes = std::nullopt;
};

// Saves directories as checkpoints in the background, in the format of Python's CheckpointManager.
// Every method may throw Error, also for an earlier save that failed. It owns the directory from
// its first write until it is destroyed. Call it from one thread at a time.
class WAYPOST_EXPORT CheckpointManager {
 public:
  // Without `retention`, the manager uses the directory's last settings, or else keeps everything.
  explicit CheckpointManager(const std::filesystem::path& directory,
                             const std::optional<Retention>& retention = std::nullopt);
  // Finishes the writes. Call wait first, because the destructor can only print a failure.
  ~CheckpointManager();
  CheckpointManager(const CheckpointManager&) = delete;
  CheckpointManager& operator=(const CheckpointManager&) = delete;

  // Creates an empty directory to fill. Saving moves this directory, and copies any other.
  std::filesystem::path staging_dir();
  // Returns once the directory has been moved or copied. It becomes durable in the background.
  void save(const std::filesystem::path& directory, const Metrics& metrics = {});
  // Returns when every save so far is durable.
  void wait();
  // Returns the newest sound checkpoint. A damaged one is passed over, with a line on standard
  // error.
  std::optional<Checkpoint> latest();
  // Returns the sound checkpoint with the best score. A damaged one is passed over, with a line on
  // standard error.
  std::optional<Checkpoint> best();

 private:
  struct Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace waypost::inline v1
