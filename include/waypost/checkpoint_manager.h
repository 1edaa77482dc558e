#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <utility>

#include "waypost/error.h"
#include "waypost/metrics.h"

namespace waypost::inline v1 {

// A verified checkpoint, which retention leaves alone as long as a copy of this exists.
class Checkpoint {
 public:
  // Its directory. Only read from it.
  const std::filesystem::path& path() const { return path_; }

 private:
  friend class CheckpointManager;
  Checkpoint(std::filesystem::path path, std::shared_ptr<const void> lease)
      : path_(std::move(path)), lease_(std::move(lease)) {}

  std::filesystem::path path_;
  std::shared_ptr<const void> lease_;
};

// The best `num_to_keep` stay, and the newest. Without a score, newer is better.
struct Retention {
  std::optional<std::size_t> num_to_keep = std::nullopt;
  std::optional<std::string> score_attribute = std::nullopt;
  bool lower_is_better = false;
  std::optional<std::uint64_t> max_bytes = std::nullopt;
};

// Saves directories as checkpoints behind the caller, in the format of Python's CheckpointManager.
// Every method may throw Error, also for an earlier save that failed in the background.
class WAYPOST_EXPORT CheckpointManager {
 public:
  // Without `retention`, it has the one that the directory was last used with, or keeps all.
  explicit CheckpointManager(const std::filesystem::path& directory,
                             const std::optional<Retention>& retention = std::nullopt);
  // Finishes the writes. Call wait first: here a failure can only be printed.
  ~CheckpointManager();
  CheckpointManager(const CheckpointManager&) = delete;
  CheckpointManager& operator=(const CheckpointManager&) = delete;

  // A new, empty directory. Saving it moves it, where any other is copied.
  std::filesystem::path staging_dir();
  // Returns once it has been moved or copied. It is made durable in the background.
  void save(const std::filesystem::path& directory, const Metrics& metrics = {});
  // Returns when every save so far is durable.
  void wait();
  // The newest sound one. A damaged one is passed over, with a line on standard error.
  std::optional<Checkpoint> latest();
  // The sound one with the best score, likewise.
  std::optional<Checkpoint> best();

 private:
  struct Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace waypost::inline v1
