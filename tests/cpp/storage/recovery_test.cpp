#include "store/recovery.h"

#include "store/leases.h"
#include "support/store_support.h"

namespace waypost {
namespace {

// A new owner recovers what `store` has left.
class StoreRecoveryTest : public StoreTest {
 protected:
  std::string save(std::size_t id) { return commit(pending_of(Bytes({10, 200'000}, id)), id); }
  RecoveredSeries recover(JournaledSeries series, StoreRecovery::Options options = {}) {
    series.directory = parent;
    series.is_still_there = [this](const std::string& path) {
      return read_manifest(fs, path).has_value();
    };
    series.is_ours = [](std::size_t id, const Value& about) { return about["id"] == id; };
    return StoreRecovery(next_owner, options).recover(series);
  }

  Store next_owner{fs, clock, "/run", {[] {}, [] {}}};
};

TEST_F(StoreRecoveryTest, SweepsStagingAndFinishesOnlyItsOwnDeletions) {
  make_staging_directory(fs, "/run");
  save(0);
  const Lease reader(fs, save(1));
  put_file(fs, parent + "/checkpoint_000002/users", "x");
  const RecoveredSeries recovered =
      recover({.dropped = {checkpoint_name(0), checkpoint_name(1), checkpoint_name(2)}});
  EXPECT_THAT(recovered.undeleted, ElementsAre(checkpoint_name(1)));
  EXPECT_THAT(fs.list(parent), ElementsAre(checkpoint_name(1), checkpoint_name(2)));
  EXPECT_THAT(fs.list(join_path("/run", kStagingName)), IsEmpty());
}

TEST_F(StoreRecoveryTest, LeavesDeferredDeletionsToTheCaller) {
  const std::string dropped = save(0);
  const RecoveredSeries recovered = recover({.dropped = {checkpoint_name(0), checkpoint_name(1)}},
                                            {.deletions = StoreRecovery::Deletions::kDefer});
  EXPECT_THAT(recovered.undeleted, ElementsAre(checkpoint_name(0)));
  EXPECT_TRUE(exists(fs, dropped));
}

TEST_F(StoreRecoveryTest, AdoptsOnlyTheSoundUnjournaledCheckpoints) {
  save(0);
  fs.rot(save(1) + "/state-00001.safetensors");
  const RecoveredSeries recovered = recover({.unjournaled = {0, 1, 2}});
  ASSERT_EQ(recovered.adopted.size(), 1);
  EXPECT_EQ(recovered.adopted.at(0).name, checkpoint_name(0));
}

TEST_F(StoreRecoveryTest, LetsLaterSavesLinkToTheCommittedCheckpoints) {
  save(0);
  recover({.committed = {{.name = checkpoint_name(0), .has_shared_files = true}}});
  const std::uint64_t before = fs.bytes_written();
  next_owner.commit(pending_of(Bytes({10, 200'000}, 1)), parent, 1, {});
  EXPECT_LT(fs.bytes_written() - before, 200'000);
}

}  // namespace
}  // namespace waypost
