#include "manager/rank_rendezvous.h"

#include "support/memory_filesystem.h"
#include "support/support.h"

namespace waypost {
namespace {

TEST(RankRendezvous, AQuickRankLeavesTheDirectoryForTheSlowerOnes) {
  MemoryFileSystem fs;
  FakeClock clock;
  make_directories(fs, "/joint");
  const auto rank = [&](std::size_t index) {
    return RankRendezvous(fs, clock, "/joint", index, 3);
  };
  std::string quick;
  fs.before_change = [&](std::string_view /*call*/, const std::string& /*path*/) {
    if (quick.empty() && exists(fs, "/joint/receipt-1")) {
      quick = "reading";
      quick = rank(1).await_commit();
    }
    return true;
  };
  rank(0).announce_commit("checkpoint_000004");
  EXPECT_EQ(quick, "checkpoint_000004");
  EXPECT_EQ(rank(2).await_commit(), "checkpoint_000004");
  EXPECT_FALSE(exists(fs, "/joint"));
}

}  // namespace
}  // namespace waypost
