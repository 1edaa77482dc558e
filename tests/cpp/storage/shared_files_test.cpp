#include "base/threads.h"
#include "support/store_support.h"

namespace waypost {
namespace {

constexpr std::size_t kFrozenBytes = 1'000'000;

class SharingTest : public StoreTest {
 protected:
  static Bytes version(std::size_t number) { return Bytes({5000, kFrozenBytes}, number); }
  static std::string frozen(const std::string& directory) {
    return directory + "/state-00000.safetensors";
  }
  std::string save(std::size_t id) { return commit(pending_of(version(id)), id); }
  std::uint64_t copies_written() const { return fs.bytes_written() / kFrozenBytes; }
  bool is_shared(const std::string& a, const std::string& b) {
    return fs.stat(frozen(a), Links::kKeep)->same_file(*fs.stat(frozen(b), Links::kKeep));
  }
};

TEST_F(SharingTest, AnUnchangedFileIsWrittenOnceAndOutlivesItsFirstCheckpoint) {
  std::string last = save(0);
  for (std::size_t id = 1; id < 10; ++id) store.remove(std::exchange(last, save(id)));
  EXPECT_EQ(copies_written(), 1);
  EXPECT_TRUE(load(last) == version(9).tensors);
  store.remove(last);
  EXPECT_TRUE(load(save(10)) == version(10).tensors);
  EXPECT_EQ(copies_written(), 2);
}

TEST_F(SharingTest, SavesAtTheSameMomentShareToo) {
  std::vector<PendingCheckpoint> pending_checkpoints;
  pending_checkpoints.reserve(8);
  for (std::size_t id = 0; id < 8; ++id) pending_checkpoints.push_back(pending_of(version(id)));
  parallel_for(8, 8, [&](std::size_t id) { commit(pending_checkpoints[id], id); });
  EXPECT_EQ(copies_written(), 1);
}

TEST_F(SharingTest, ALaterOwnerLinksToWhatIsSoundAndOnlyThat) {
  const std::string first = save(0);
  const auto save_after_reopening = [&](std::size_t id) {
    Store later(fs, clock, "/run", {[] {}, [] {}});
    later.shared_files().add_checkpoint(first);
    return join_path(parent, later.commit(pending_of(version(id)), parent, id, {}).name);
  };
  EXPECT_TRUE(is_shared(first, save_after_reopening(1)));
  fs.rot(frozen(first));
  EXPECT_TRUE(load(save_after_reopening(2)) == version(2).tensors);
}

TEST_F(SharingTest, AFileThatWasEditedOrFailedACheckIsNeverLinked) {
  const std::string edited = save(0);
  fs.touch(frozen(edited));
  const std::string rotten = save(1);
  EXPECT_FALSE(is_shared(edited, rotten));
  fs.rot(frozen(rotten));
  EXPECT_THAT(damage(rotten), HasSubstr("checksum"));
  EXPECT_TRUE(load(save(2)) == version(2).tensors);
}

TEST_F(SharingTest, RotThatNobodyNoticedIsFoundWithinTenMinutes) {
  fs.rot(frozen(save(0)));
  clock.now += 601;
  EXPECT_TRUE(load(save(1)) == version(1).tensors);
}

TEST_F(SharingTest, WithoutHardLinksEachCheckpointHasAndCountsItsOwnCopy) {
  fs.has_hard_links = false;
  const Commit first = store.commit(pending_of(version(0)), parent, 0, {});
  const Commit second = store.commit(pending_of(version(1)), parent, 1, {});
  EXPECT_NE(first.footprint.shared.at(0).copy, second.footprint.shared.at(0).copy);
  EXPECT_TRUE(load(join_path(parent, second.name)) == version(1).tensors);
  EXPECT_EQ(copies_written(), 2);
}

TEST_F(SharingTest, AStreamedOrCopiedStateSharesAsWell) {
  const std::string first = save(0);
  const Bytes bytes = version(1);
  const std::string streamed = commit(
      {.staged_directory = stage_files(fs, "/run", {.state = bytes.state}, &store.shared_files()),
       .streamed = true},
      1);
  EXPECT_EQ(copies_written(), 1);
  const std::string copied = commit({stage_files(fs, "/run", {streamed}, nullptr)}, 2);
  EXPECT_TRUE(is_shared(first, streamed) && is_shared(first, copied));
  EXPECT_TRUE(load(copied) == bytes.tensors);
  EXPECT_EQ(fs.list(copied), fs.list(first));
}

}  // namespace
}  // namespace waypost
