#pragma once

#include "experiment/file_sync.h"

namespace waypost {

// Keeps the files that a trial writes in its directory on a node in step with the experiment's
// storage, for one attempt. Safe to call from several threads.
class TrialFileSync {
 public:
  TrialFileSync(const ExperimentDirectory& directory, Console& console, std::string path)
      : path_(std::move(path)), files_(directory, console) {}

  void pull() {
    const std::scoped_lock lock(mutex_);
    files_.pull(path_);
  }

  // After the last, the node keeps no copy.
  void push(bool is_last) {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(is_over_, is_over_ || is_last)) return;
    files_.push(path_);
    if (is_last) files_.drop_local_copies();
  }

 private:
  std::string path_;
  std::mutex mutex_;
  FileSync files_;
  bool is_over_ = false;
};

}  // namespace waypost
