#pragma once

#include <mutex>
#include <string>

#include "base/clock.h"
#include "experiment/console.h"
#include "fs/retry_on_full_filesystem.h"

namespace waypost {

// Decides how long writes retry on a full disk, and tells the user when they begin and stop to.
//
// The console must outlive it. Any number of threads may use it at once.
class DiskFullMonitor {
 public:
  explicit DiskFullMonitor(Console& console) : console_(console) {}

  // Sleeps until a write that found the disk full should retry. Returns false, without sleeping, if
  // it should give up. This is the wait function for a RetryOnFullFileSystem.
  bool wait(const Error& error);
  // Records that a write has found the disk full. Returns false if the write should give up.
  bool note(const std::string& problem);
  // Returns the error of a write that is retrying, or an empty string if none is.
  std::string problem();
  bool is_retrying();
  // Lets writes retry until that time. Before the first call, they give up at once.
  void retry_until(double steady_time);

 private:
  Console& console_;
  std::mutex mutex_;
  std::string problem_;
  double noted_at_ = 0;
  double retry_until_ = 0;
};

}  // namespace waypost
