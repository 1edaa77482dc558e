#include <gtest/gtest.h>

#include "support/service_store.h"
#include "support/support.h"

namespace waypost {
namespace {

class BucketOutage : public testing::Test {
 protected:
  // Reads one object. `cause_at` gives the store's error at a time, or "" for none.
  std::vector<std::string> notices_while(const std::function<std::string(double)>& cause_at) {
    std::vector<std::string> notices;
    Bucket bucket{std::make_unique<ServiceStore>(service, clock), clock, "/cache", "gs://bucket"};
    bucket.presume_reachable();
    bucket.on_outage([&](const std::string& notice) { notices.push_back(notice); });
    service.before_request = [&] {
      const std::string cause = cause_at(clock.now);
      if (!cause.empty()) throw Error(ErrorKind::kStorage, cause, EAGAIN);
    };
    bucket.get("/cache/object");
    return notices;
  }

  FakeClock clock;
  Service service;
};

TEST_F(BucketOutage, ACauseThatFollowsASilenceIsShownAtOnce) {
  const std::vector<std::string> notices = notices_while([&](double now) {
    if (now == 0) {
      clock.sleep(4);
      service.check_on_request({});
    }
    return now < 10 ? "Renew the login." : "";
  });
  ASSERT_EQ(notices.size(), 3U);
  EXPECT_TRUE(notices[0].starts_with("gs://bucket is not answering")) << notices[0];
  EXPECT_TRUE(notices[1].ends_with("Renew the login.")) << notices[1];
  EXPECT_EQ(notices[2], "gs://bucket answers again.");
}

TEST_F(BucketOutage, EachCauseIsShownOnce) {
  const std::vector<std::string> notices = notices_while([](double now) {
    if (now < 20) return "Connection refused.";
    return now < 500 ? "Renew the login." : "";
  });
  ASSERT_EQ(notices.size(), 3U);
  EXPECT_TRUE(notices[0].ends_with("Connection refused.")) << notices[0];
  EXPECT_TRUE(notices[1].ends_with("Renew the login.")) << notices[1];
}

TEST_F(BucketOutage, CausesThatAlwaysDifferAreShownOnceAMinute) {
  const std::vector<std::string> notices =
      notices_while([](double now) { return now < 150 ? text("Failed at {}.", now) : ""; });
  EXPECT_EQ(notices.size(), 4U);  // At 3, 63 and 123 s, and the end.
}

}  // namespace
}  // namespace waypost
