#include "fs/bucket_uploads.h"

#include <gtest/gtest.h>

#include "support/support.h"

namespace waypost {
namespace {

constexpr std::uint64_t kUploadMebibyte = 1U << 20U;

// Waits for this long, while the entry sends 4 MiB a second, and returns the notices.
std::vector<std::string> notices_within(int seconds, FakeClock& clock, BucketUploads& uploads,
                                        BucketUploads::Entry& entry) {
  std::vector<std::string> notices;
  for (int i = 0; i < 4 * seconds; ++i) {
    clock.sleep(0.25);
    entry.count_sent(kUploadMebibyte);
    if (std::string notice = uploads.notice_of_wait(); !notice.empty()) notices.push_back(notice);
  }
  return notices;
}

TEST(BucketUploads, ALongWaitIsToldOfAfterThreeSecondsAndThenEveryTen) {
  FakeClock clock;
  BucketUploads uploads(clock);
  BucketUploads::Entry entry(uploads, "s3://b/c");
  entry.expect(100 * kUploadMebibyte);
  EXPECT_EQ(notices_within(20, clock, uploads, entry),
            (std::vector<std::string>{"Uploading s3://b/c: 13.0 MiB of 100.0 MiB, at 4.0 MiB/s.",
                                      "Uploading s3://b/c: 53.0 MiB of 100.0 MiB, at 4.0 MiB/s."}));
}

TEST(BucketUploads, ShortWaitsForALongUploadAreQuiet) {
  FakeClock clock;
  BucketUploads uploads(clock);
  BucketUploads::Entry entry(uploads, "s3://b/c");
  entry.expect(100 * kUploadMebibyte);
  for (int wait = 0; wait < 5; ++wait) {
    clock.sleep(60);
    EXPECT_TRUE(notices_within(2, clock, uploads, entry).empty());
  }
}

}  // namespace
}  // namespace waypost
