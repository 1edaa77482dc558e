#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "base/threads.h"
#include "experiment/file_sync.h"
#include "state/agent_settings.h"

namespace waypost {

// Does the work for an experiment in a bucket that must not hold up the driver's loop: it polls the
// inbox, and uploads the loose files, such as logs.
//
// It owns its thread. The directory and the console must outlive it. Any thread may call `note` and
// `take_inbox_news`; one thread at a time calls `pull`, `start` and `finish`, in that order.
class BucketSyncThread {
 public:
  BucketSyncThread(const ExperimentDirectory& directory, Console& console, SyncOptions options)
      : directory_(directory), files_(directory, console), options_(options) {}
  BucketSyncThread(const BucketSyncThread&) = delete;
  BucketSyncThread& operator=(const BucketSyncThread&) = delete;

  // Downloads the loose files into the cache. Returns the checkpoint directories in the bucket.
  std::set<std::string> pull();
  void start();
  // Has a trial's files uploaded at the next poll if the fact ends it, or commits its checkpoint
  // and the options ask for that.
  void note(const ExperimentState& state, const Fact& fact);
  // Returns whether a poll has found anything in the inbox since the last call.
  bool take_inbox_news() { return has_commands_.exchange(false); }
  // Stops the thread, and uploads every file that has changed.
  void finish();

 private:
  void poll();

  const ExperimentDirectory& directory_;
  FileSync files_;
  SyncOptions options_;
  double all_sent_at_ = 0;
  std::atomic<bool> has_commands_ = false;

  std::mutex mutex_;
  std::set<std::string> due_;  // The directories to upload at the next poll. `mutex_` guards it.
  std::optional<PeriodicThread> thread_;
};

}  // namespace waypost
