#include "fs/durable_rename.h"

#include <set>

#include "support/memory_filesystem.h"
#include "support/support.h"

namespace waypost {
namespace {

class DurableRename : public testing::Test {
 protected:
  // Nothing inside the source is synced.
  void SetUp() override {
    make_directories(fs, "/staging");
    make_directories(fs, "/final");
    fs.make_directory("/staging/new");
    fs.make_directory("/staging/new/deep");
    create_new(fs, "/staging/new/top")->append("one");
    create_new(fs, "/staging/new/deep/file")->append("two");
  }

  static std::string tree_at(FileSystem& disk, const std::string& path) {
    if (!exists(disk, path)) return "absent";
    return contents_of(disk, path + "/top") + contents_of(disk, path + "/deep/file");
  }

  MemoryFileSystem fs;
};

TEST_F(DurableRename, APowerCutLeavesTheTargetAbsentOrWhole) {
  std::set<std::string> seen;
  fs.before_change = [&](std::string_view /*call*/, const std::string& /*path*/) {
    for (const auto& disk : fs.power_cut_outcomes()) seen.insert(tree_at(*disk, "/final/a"));
    return true;
  };
  EXPECT_EQ(durable_rename(fs, "/staging/new", "/final/a"), "/final/a");
  EXPECT_THAT(seen, ElementsAre("absent", "onetwo"));
  fs.cut_power();
  EXPECT_EQ(tree_at(fs, "/final/a"), "onetwo");
}

TEST_F(DurableRename, SyncsOnlyWhatItIsToldToAndThenAsksTheGuard) {
  std::vector<std::string> calls;
  fs.before_change = [&](std::string_view call, const std::string& path) {
    calls.push_back(text("{} {}", call, path));
    return true;
  };
  durable_rename(
      fs, "/staging/new", "/final/a",
      {.sync_first = SyncFirst::kDirectory, .before_rename = [&] { calls.emplace_back("guard"); }});
  EXPECT_THAT(calls, ElementsAre("sync directory /staging/new", "guard", "rename /final/a",
                                 "sync directory /final"));
}

TEST_F(DurableRename, AGuardThatThrowsPreventsTheRename) {
  const RenameOptions options{.before_rename = [] { fail(ErrorKind::kBusy, "replaced"); }};
  EXPECT_THROW(durable_rename(fs, "/staging/new", "/final/a", options), Error);
  EXPECT_THAT(fs.list("/final"), IsEmpty());
}

TEST_F(DurableRename, FailsOnATakenNameAndChangesNothing) {
  put_file(fs, "/final/a", "theirs");
  EXPECT_THAT(
      message_of(ErrorKind::kStorage, [&] { durable_rename(fs, "/staging/new", "/final/a"); }),
      HasSubstr("/final/a: that name is taken"));
  EXPECT_EQ(contents_of(fs, "/final/a"), "theirs");
  EXPECT_EQ(tree_at(fs, "/staging/new"), "onetwo");
}

TEST_F(DurableRename, TakesTheFirstFreeNameIfAsked) {
  put_file(fs, "/final/a", "theirs");
  put_file(fs, "/final/a.1", "theirs");
  const RenameOptions options{
      .if_taken = IfTaken::kUseOtherName,
      .other_path = [](std::size_t collisions) { return text("/final/a.{}", collisions); }};
  EXPECT_EQ(durable_rename(fs, "/staging/new", "/final/a", options), "/final/a.2");
  fs.cut_power();
  EXPECT_EQ(contents_of(fs, "/final/a"), "theirs");
  EXPECT_EQ(tree_at(fs, "/final/a.2"), "onetwo");
}

TEST_F(DurableRename, ReplacesTheTargetIfAsked) {
  put_file(fs, "/final/a", "old");
  put_file(fs, "/staging/file", "new");
  durable_rename(fs, "/staging/file", "/final/a",
                 {.sync_first = SyncFirst::kNothing, .if_taken = IfTaken::kReplace});
  fs.cut_power();
  EXPECT_EQ(contents_of(fs, "/final/a"), "new");
}

}  // namespace
}  // namespace waypost
