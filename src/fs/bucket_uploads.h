#pragma once

#include <atomic>
#include <cmath>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "base/clock.h"

namespace waypost {

// The checkpoints that are on their way to one bucket, and what to tell a user who waits for them.
// The clock must outlive it. It is thread-safe.
class BucketUploads {
 public:
  // One checkpoint, which is listed for as long as this object lives. Any thread may add to its
  // counts of bytes.
  class Entry {
   public:
    Entry(BucketUploads& uploads, std::string url);
    ~Entry();
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

    void expect(std::uint64_t bytes) { total_ += bytes; }
    void count_sent(std::uint64_t bytes) { sent_ += bytes; }

   private:
    friend class BucketUploads;

    BucketUploads& uploads_;
    std::string url_;
    double began_;
    std::atomic<std::uint64_t> total_ = 0;
    std::atomic<std::uint64_t> sent_ = 0;
  };

  explicit BucketUploads(Clock& clock) : clock_(clock) {}

  // Call this a few times a second while the user waits. It returns an empty string unless the wait
  // has been long and a notice is due.
  std::string notice_of_wait();

 private:
  Clock& clock_;
  std::mutex mutex_;
  std::vector<const Entry*> entries_;
  // These are steady times.
  double asked_at_ = -HUGE_VAL;
  double notice_due_ = 0;
};

}  // namespace waypost
