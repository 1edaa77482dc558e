#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "journal/reader.h"
#include "waypost/error.h"

namespace waypost {

// Appends facts to the segments of one epoch. After a failed write or sync, every later flush or
// sync throws that failure again. The filesystem must outlive it. One thread appends and flushes,
// and any thread may sync.
class JournalWriter {
 public:
  // Begins `epoch` after the `end` that a replay returned.
  JournalWriter(FileSystem& fs, std::string directory, std::size_t epoch,
                const JournalPosition& end, std::uint64_t segment_bytes);

  void append(Value fact);
  // Hands the appended facts to the kernel, so that they survive the death of this process.
  void flush();
  // Makes flushed facts survive a power cut. Callers that arrive together share one fsync.
  void sync();

 private:
  std::shared_ptr<File> create_segment();
  template <class Operation>
  void guarded(const Operation& operation);

  FileSystem& fs_;
  std::string directory_;
  std::uint64_t segment_bytes_;
  JournalPosition position_;
  std::string unflushed_;

  // This is held during an fsync. It is apart from mutex_ so that a sync never delays a flush.
  std::mutex sync_mutex_;
  std::uint64_t synced_records_ = 0;

  std::mutex mutex_;
  std::shared_ptr<File> segment_;
  std::uint64_t flushed_records_ = 0;
  std::optional<Error> failure_;
};

// Writes all of `epoch`, which begins after `end`, and syncs it. Unless it is too large for one
// segment, a failure or a kill leaves none of it.
void write_whole_epoch(FileSystem& fs, const std::string& directory, std::size_t epoch,
                       const JournalPosition& end, std::vector<Value> facts);

}  // namespace waypost
