#pragma once

#include <atomic>
#include <set>

#include "base/threads.h"
#include "experiment/file_sync.h"

namespace waypost {

// Does for an experiment in a bucket what must not hold up its loop: looks into the inbox, and
// sends the files that are neither the journal's nor a checkpoint's, such as logs.
class BucketSyncThread {
 public:
  BucketSyncThread(const ExperimentDirectory& directory, Console& console, double period_s)
      : directory_(directory), files_(directory, console), period_s_(period_s) {}
  BucketSyncThread(const BucketSyncThread&) = delete;
  BucketSyncThread& operator=(const BucketSyncThread&) = delete;

  // Brings those files into the cache. Gives the checkpoint directories that the bucket has.
  std::set<std::string> pull();
  void start();
  // A trial's files go at once when it commits a checkpoint or ends.
  void note(const ExperimentState& state, const Fact& fact);
  bool take_inbox_news() { return has_commands_.exchange(false); }
  // Sends all that has changed.
  void finish();

 private:
  void poll();

  const ExperimentDirectory& directory_;
  FileSync files_;
  double period_s_;
  double all_sent_at_ = 0;
  std::atomic<bool> has_commands_ = false;

  std::mutex mutex_;
  std::set<std::string> due_;
  std::optional<PeriodicThread> thread_;
};

}  // namespace waypost
