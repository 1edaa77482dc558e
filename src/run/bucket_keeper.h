#pragma once

#include <atomic>
#include <condition_variable>
#include <set>
#include <thread>

#include "run/file_sync.h"

namespace waypost {

// Does for an experiment in a bucket what must not hold up its loop: looks into the inbox, and
// sends the files that are neither the journal's nor a checkpoint's, such as logs.
class BucketKeeper {
 public:
  BucketKeeper(const ExperimentDirectory& directory, Console& console, double period_s)
      : directory_(directory), files_(directory, console), period_s_(period_s) {}
  ~BucketKeeper() { stop_thread(); }
  BucketKeeper(const BucketKeeper&) = delete;
  BucketKeeper& operator=(const BucketKeeper&) = delete;

  // Brings those files into the cache. Gives the checkpoint directories that the bucket has.
  std::set<std::string> pull();
  void start();
  // A trial's files go at once when it commits a checkpoint or ends.
  void note(const ExperimentState& state, const Fact& fact);
  bool take_inbox_news() { return has_commands_.exchange(false); }
  // Sends all that has changed.
  void finish();

 private:
  void keep();
  void stop_thread();

  const ExperimentDirectory& directory_;
  FileSync files_;
  double period_s_;
  std::atomic<bool> has_commands_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::set<std::string> due_;
  bool stopping_ = false;
  std::jthread thread_;
};

}  // namespace waypost
