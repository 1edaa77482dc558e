#include <rapidcheck.h>

#include "store/leases.h"
#include "support/store_support.h"

namespace waypost {
namespace {

void rewrite_manifest(FileSystem& fs, const std::string& directory,
                      const std::function<void(Value&)>& change) {
  const std::string path = join_path(directory, kManifestName);
  Value manifest = parse_json(contents_of(fs, path));
  manifest.map().pop_back();
  change(manifest);
  std::string json;
  append_sealed(json, manifest);
  put_file(fs, path, json);
}

TEST_F(StoreTest, RestoresTensorsOfAnySizes) {
  std::size_t id = 0;
  EXPECT_TRUE(rc::check([&] {
    const auto size = rc::gen::oneOf(rc::gen::inRange<std::size_t>(0, 70),
                                     rc::gen::element<std::size_t>(0, 131'072, 262'145));
    const Bytes bytes(*rc::gen::resize(8, rc::gen::container<std::vector<std::size_t>>(size)));
    const std::string directory = commit(pending_of(bytes), id++);
    RC_ASSERT(load(directory) == bytes.tensors);
    store.remove(directory);
  }));
}

TEST_F(StoreTest, SplitsALargeCopyAmongThreadsAndGivesLargeTensorsTheirOwnFiles) {
  const Bytes bytes({5, 9'000'001, 0, 27'000'003, 7});
  const std::string directory = commit(pending_of(bytes));
  EXPECT_TRUE(load(directory) == bytes.tensors);
  EXPECT_EQ(require_manifest(fs, directory).files.size(), 3);
}

TEST_F(StoreTest, NamesAFlippedTruncatedOrMissingFile) {
  const std::string directory = commit(pending_of(Bytes({100})));
  const std::string file = directory + "/state-00000.safetensors";
  std::string bytes = contents_of(fs, file);
  bytes.back() ^= 1;
  put_file(fs, file, bytes);
  EXPECT_THAT(damage(directory), HasSubstr("state-00000.safetensors does not match its checksum"));
  put_file(fs, file, "short");
  EXPECT_THAT(damage(directory), HasSubstr("has 5 bytes"));
  fs.remove(file);
  EXPECT_THAT(damage(directory), HasSubstr("is missing"));
  remove_tree(fs, directory);
  EXPECT_THAT(damage(directory), HasSubstr("has been deleted"));
}

TEST_F(StoreTest, RefusesManifestsThatAreEditedNewerOrPointOutside) {
  const std::string directory = commit(pending_of(Bytes({100})));
  const std::string path = join_path(directory, kManifestName);
  const std::string original = contents_of(fs, path);
  put_file(fs, path, std::string(original).replace(original.find("\"step\":3"), 8, "\"step\":4"));
  EXPECT_THAT(damage(directory), HasSubstr("checksum is wrong"));

  const auto after = [&](ErrorKind kind, const char* key, const char* json) {
    put_file(fs, path, original);
    rewrite_manifest(fs, directory, [&](Value& manifest) { manifest.set(key, parse_json(json)); });
    return message_of(kind, [&] { verify_checkpoint(fs, directory, 1); });
  };
  EXPECT_THAT(after(ErrorKind::kUnsupported, "version", "99"), HasSubstr("format version 99"));
  EXPECT_THAT(after(ErrorKind::kUnsupported, "features", R"(["shards"])"), HasSubstr("'shards'"));
  EXPECT_THAT(after(ErrorKind::kDamaged, "files", R"([{"path":"../x","size":1,"xxh3":""}])"),
              HasSubstr("leaves the directory"));
  EXPECT_THAT(after(ErrorKind::kDamaged, "files", R"([{"path":"x","size":1,"xxh3":""}])"),
              HasSubstr("lies outside"));
}

TEST_F(StoreTest, StepsAroundADirectoryThatItDidNotMake) {
  put_file(fs, parent + "/checkpoint_000000/mine", "x");
  EXPECT_EQ(commit(pending_of(Bytes({1}))), parent + "/checkpoint_000000_1");
  EXPECT_THAT(fs.list(parent + "/checkpoint_000000"), ElementsAre("mine"));
  const auto adopted = store.adopt(parent, 0, [](const Value& about) { return about["id"] == 0; });
  EXPECT_EQ(adopted.value_or(Commit()).name, "checkpoint_000000_1");
}

TEST_F(StoreTest, ChangesNothingOnceItIsNoLongerTheOwner) {
  const std::string directory = commit(pending_of(Bytes({1})));
  const auto refuse_all = [] { fail(ErrorKind::kBusy, "replaced"); };
  Store fenced(fs, clock, "/run", {refuse_all, refuse_all});
  EXPECT_THROW(fenced.commit(pending_of(Bytes({1})), parent, 1, Value()), Error);
  EXPECT_THROW(fenced.remove(directory), Error);
  EXPECT_THAT(fs.list(parent), ElementsAre("checkpoint_000000"));
}

TEST_F(StoreTest, LeavesACheckpointThatIsBeingRead) {
  const std::string read = commit(pending_of(Bytes({1})), 0);
  const std::string other = commit(pending_of(Bytes({1})), 1);
  {
    const Lease lease(fs, read);
    fs.now_ns += 3'600'000'000'000;
    EXPECT_FALSE(store.remove(read));
    EXPECT_TRUE(store.remove(other));
    store.sweep();
    EXPECT_FALSE(store.remove(read));
  }
  const Lease chosen(fs, read, Lease::Kind::kChosen);
  EXPECT_TRUE(store.remove(read));
  EXPECT_THAT(fs.list(parent), IsEmpty());
  EXPECT_THAT(fs.list("/run/.waypost-leases"), IsEmpty());
}

TEST_F(StoreTest, ALeaseFromAnotherHostHoldsUntilItExpires) {
  const std::string directory = commit(pending_of(Bytes({1})));
  const Lease lease(fs, directory);
  const std::string path = "/run/.waypost-leases/" + fs.list("/run/.waypost-leases").at(0);
  Value foreign = parse_json(contents_of(fs, path));
  Value reader = foreign["reader"];
  reader.set("host", "elsewhere");
  reader.set("boot_id", "another");
  foreign.set("reader", reader);
  put_file(fs, path, to_json(foreign));
  fs.now_ns += 119'000'000'000;
  EXPECT_FALSE(store.remove(directory));
  fs.now_ns += 2'000'000'000;
  EXPECT_TRUE(store.remove(directory));
}

// Saves files and tensors, then a second checkpoint, then deletes the first, with a fault at one
// call. Returns whether the promises held, and counts the calls.
class FaultTest : public StoreTest {
 public:
  void TestBody() override {}

  struct Plan {
    std::size_t fail_at = SIZE_MAX;
    bool keeps_failing = true;  // Every later call fails too, as when the machine has stopped.
    bool keep_names = false;
    std::size_t skip_sync = SIZE_MAX;
  };

  bool survives(const Plan& plan) {
    make_directories(fs, "/run/trials");
    put_file(fs, "/source/deep/file", "contents");
    fs.make_directory(parent);
    const Bytes bytes({10, 200'000});
    fs.before_change = [&](std::string_view call, const std::string& path) {
      const std::size_t index = calls++;
      if (index == plan.fail_at || (index > plan.fail_at && plan.keeps_failing)) {
        fail_storage(call, path, plan.keeps_failing ? EIO : ENOSPC);
      }
      return !call.starts_with("sync") || syncs++ != plan.skip_sync;
    };
    std::string promised;
    error_of([&] {
      PendingCheckpoint pending = pending_of(bytes);
      pending.staged_directory = stage_files(fs, "/run", {.directory = "/source"}, nullptr);
      promised = commit(pending, 0);
      const std::string replaced = std::exchange(promised, commit(pending_of(bytes), 1));
      store.remove(replaced);
    });
    fs.before_change = nullptr;
    fs.cut_power(plan.keep_names);
    store.sweep();

    bool sound = fs.list(join_path("/run", kStagingName)).empty();
    sound = sound && (promised.empty() || exists(fs, promised));
    for (const std::string& name : fs.list(parent)) {
      sound = sound && !error_of([&] { sound = load(join_path(parent, name)) == bytes.tensors; });
    }
    return sound;
  }

  std::size_t calls = 0;
  std::size_t syncs = 0;
};

TEST(StoreFaults, EveryCheckpointIsWholeOrAbsentWhereverASaveOrDeletionFails) {
  FaultTest unbroken;
  ASSERT_TRUE(unbroken.survives({}));
  ASSERT_GT(unbroken.calls, 30);
  for (std::size_t at = 0; at < unbroken.calls; ++at) {
    for (const int variant : {0, 1, 2, 3}) {
      EXPECT_TRUE(FaultTest().survives(
          {.fail_at = at, .keeps_failing = variant < 2, .keep_names = variant % 2 == 0}))
          << at << " " << variant;
    }
  }
}

TEST(StoreFaults, ThatTestFailsWithoutTheSyncsOfAFirstSave) {
  FaultTest unbroken;
  unbroken.survives({});
  // The eight syncs are of the user's file and its directory, two tensor files, the manifest, and
  // three directories.
  for (std::size_t skipped = 0; skipped < 8; ++skipped) {
    bool noticed = false;
    for (std::size_t at = 0; at <= unbroken.calls && !noticed; ++at) {
      noticed = !FaultTest().survives({.fail_at = at, .skip_sync = skipped});
    }
    EXPECT_TRUE(noticed) << skipped;
  }
}

TEST_F(StoreTest, RunsTheStagingHookOnCopiedAndOnLentDirectories) {
  put_file(fs, "/source/file", "x");
  const auto add_file = [](FileSystem& disk, const std::string& directory) {
    put_file(disk, directory + "/added", "y");
  };
  for (const std::string& source :
       {std::string("/source"), make_user_staging_directory(fs, "/run")}) {
    const std::string staged =
        stage_files(fs, "/run", {.directory = source, .on_staged = add_file}, nullptr);
    EXPECT_EQ(contents_of(fs, staged + "/added"), "y");
  }
  EXPECT_THAT(fs.list("/source"), ElementsAre("file"));
}

TEST(BucketCache, EvictsTheLeastRecentlyUsedUntilTheyAreErased) {
  BucketCache cache(25);
  cache.use("a", 10);
  cache.use("b", 10);
  EXPECT_THAT(cache.use("a", 10), IsEmpty());
  EXPECT_THAT(cache.use("c", 10), ElementsAre("b"));
  EXPECT_THAT(cache.use("c", 10), ElementsAre("b"));
  cache.erase("b");
  EXPECT_THAT(cache.use("huge", 99), ElementsAre("c", "a"));
}

TEST(BufferPool, ReusesOnlyWhatNobodyHoldsAndStaysUnderItsCap) {
  constexpr std::uint64_t kMiB = 1U << 20U;
  BufferPool pool(3 * kMiB);
  BufferHold first = pool.try_acquire(kMiB, 1);
  BufferHold second = pool.try_acquire(kMiB, 2);
  EXPECT_NE(first->id, second->id);
  EXPECT_EQ(pool.try_acquire(kMiB, 3), nullptr);
  const std::uint64_t second_id = second->id;
  first.reset();
  second.reset();
  EXPECT_EQ(pool.try_acquire(kMiB, 2)->id, second_id);
  EXPECT_NE(pool.try_acquire(3 * kMiB, 1), nullptr);
  EXPECT_EQ(pool.allocated_bytes(), 3 * kMiB);
  EXPECT_FALSE(pool.can_ever_hold(3 * kMiB + 1));
}

}  // namespace
}  // namespace waypost
