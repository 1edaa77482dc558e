#pragma once

#include <mutex>

#include "base/clock.h"
#include "experiment/console.h"
#include "fs/retry_on_full_filesystem.h"

namespace waypost {

// Knows whether any write is waiting for room on the disk, and tells the user. For any thread.
class DiskFullMonitor {
 public:
  explicit DiskFullMonitor(Console& console) : console_(console) {}

  // For RetryOnFullFileSystem.
  bool wait(const Error& error);
  // A write elsewhere waits. False if it should give up.
  bool note(const std::string& problem);
  // Empty unless a write has waited just now.
  std::string problem();
  bool is_retrying();
  // Until the first call, no write waits.
  void retry_until(double steady_time);

 private:
  Console& console_;
  std::mutex mutex_;
  std::string problem_;
  double noted_at_ = 0;
  double retry_until_ = 0;
};

}  // namespace waypost
