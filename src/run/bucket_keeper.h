#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <set>
#include <thread>

#include "run/experiment_directory.h"

namespace waypost {

// Does for an experiment in a bucket what must not hold up its loop: looks into the inbox, and
// sends the files that are neither the journal's nor a checkpoint's, such as logs.
class BucketKeeper {
 public:
  BucketKeeper(const ExperimentDirectory& directory, Console& console, double period_s)
      : directory_(directory), console_(console), period_s_(period_s) {}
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
  // A file as it was here, and there, when the two were last the same.
  struct Synced {
    std::uint64_t size = 0;
    std::int64_t mtime_ns = 0;
    std::string version;

    bool describes(const FileInfo& own) const {
      return own.size == size && own.mtime_ns == mtime_ns;
    }
  };

  bool is_outdated(const std::string& path, const Bucket::Entry& object) const;
  void load_record();
  void store_record() const;
  void keep();
  void push(const std::string& directory);
  void push_or_complain(const std::string& directory);
  void stop_thread();

  const ExperimentDirectory& directory_;
  Console& console_;
  double period_s_;
  std::map<std::string, Synced> synced_;
  std::set<std::string> unsendable_;  // The user has been told of these.
  std::atomic<bool> has_commands_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::set<std::string> due_;
  bool stopping_ = false;
  std::jthread thread_;
};

}  // namespace waypost
