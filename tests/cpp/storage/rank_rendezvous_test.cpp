#include "manager/rank_rendezvous.h"

#include "base/json.h"
#include "os/process_identity.h"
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

TEST(RankRendezvous, NobodyWaitsForARankThatHasDied) {
  MemoryFileSystem fs;
  FakeClock clock;
  ProcessIdentity dead = ProcessIdentity::current();
  dead.start_ticks = "0";
  put_file(fs, "/joint/process-1", to_json(dead.to_value()));
  const std::optional<Error> error =
      error_of([&] { RankRendezvous(fs, clock, "/joint", 0, 2).await_parts(); });
  EXPECT_THAT(error ? error->what() : "", testing::HasSubstr("Rank 1 has died"));
}

}  // namespace
}  // namespace waypost
