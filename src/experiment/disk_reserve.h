#pragma once

#include "experiment/experiment_directory.h"
#include "fs/retry_on_full_filesystem.h"

namespace waypost {

// A little disk space that an experiment holds back, so that a command or a resume can still be
// journaled when the disk is full. It is in pieces, because a checkpoint that waits for room takes
// whatever is left of a piece. An experiment in a bucket has none.
//
// The filesystem must outlive it, and must not retry on a full disk. It is thread-safe.
class DiskReserve {
 public:
  DiskReserve(FileSystem& fs, const std::string& experiment);

  // Makes the reserve large enough to journal the deletion of all the checkpoints. Returns false if
  // the disk has no room for that.
  bool fill(const ExperimentState& state) const;
  // Frees one piece. Returns false if there was none.
  bool spend() const;
  // Returns a view of the filesystem that spends the reserve when the disk is full. After that, its
  // error ends with `advice`. The reserve must outlive it.
  RetryOnFullFileSystem spent_when_full(std::string advice) const;

 private:
  FileSystem& fs_;
  std::string directory_;
};

}  // namespace waypost
