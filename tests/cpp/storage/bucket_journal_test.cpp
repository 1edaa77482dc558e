#include <gtest/gtest.h>

#include "base/fail.h"
#include "fs/bucket_files.h"
#include "fs/files.h"
#include "journal/journal.h"
#include "support/memory_filesystem.h"
#include "support/service_store.h"
#include "support/support.h"

namespace waypost {
namespace {

struct JournalInBucket {
  static constexpr const char* kDirectory = "/cache/journal";

  JournalInBucket() { open(); }

  void open() {
    journal.emplace(files, clock, kDirectory, ClaimOptions());
    journal->replay([](const Value& /*fact*/) {});
  }
  // Makes each of so many facts durable, with a pause before it. Returns the seconds spent waiting.
  double commit(std::size_t count, double pause = 0.25) {
    const double began = clock.steady();
    for (std::size_t i = 0; i < count; ++i) {
      clock.sleep(pause);
      journal->append(Value::Map{{"fact", "reported"}, {"n", facts++}, {"pad", padding}});
      journal->flush();
      journal->make_durable();
    }
    return clock.steady() - began - pause * static_cast<double>(count);
  }
  void kill() {
    service.is_down = true;
    journal.reset();
    service.is_down = false;
    service.objects["journal/000001.owner"] = "";
  }
  static std::size_t count_facts(FileSystem& fs) {
    std::size_t count = 0;
    replay_journal(fs, kDirectory,
                   [&](const Value& fact) { EXPECT_EQ(fact.at("n").count(), count++); });
    return count;
  }

  FakeClock clock;
  Service service;
  Bucket bucket{std::make_unique<ServiceStore>(service, clock), clock, "/cache", "gs://bucket"};
  BucketFiles files{bucket};
  std::optional<Journal> journal;
  std::size_t facts = 0;
  std::string padding = std::string(400, 'x');
};

TEST(BucketJournal, NoObjectIsRewrittenWithinASecondAndNoCommitWaitsForThat) {
  for (const double pause : {0.0, 0.001, 0.25}) {
    JournalInBucket run;
    EXPECT_NEAR(run.commit(700, pause), 0, 1e-3);
    run.journal.reset();
    EXPECT_EQ(run.service.early_rewrites, 0U);
    EXPECT_EQ(run.count_facts(run.files), 700U);
  }
}

TEST(BucketJournal, BytesAndRequestsGrowLinearly) {
  for (const std::size_t count : {100U, 2000U}) {
    JournalInBucket run;
    run.commit(count);
    run.journal.reset();
    std::size_t stored = 0;
    for (const auto& [key, bytes] : run.service.objects) {
      stored += bytes.size();
      EXPECT_EQ(key.find('_'), std::string::npos) << "A closed journal has no pieces.";
    }
    EXPECT_LT(run.service.bytes_written, 7 * stored);
    EXPECT_LT(run.service.requests, 3 * count + count / 10 + 20);
  }
}

TEST(BucketJournal, AKilledOwnersPiecesAreReadInTheBucketAndInACopyAndGoneOnFrom) {
  JournalInBucket run;
  run.commit(100);
  run.kill();
  run.open();
  run.commit(10);
  EXPECT_EQ(run.count_facts(run.files), 110U);
  MemoryFileSystem disk;
  make_directories(disk, run.kDirectory);
  for (const auto& [key, bytes] : run.service.objects) disk.create_with("/cache/" + key, bytes);
  EXPECT_EQ(run.count_facts(disk), 110U);
}

TEST(BucketJournal, AMergeThatWasCutOffAndArrivesLateUndoesNothing) {
  const std::string segment = "journal/000001-000000.jsonl";
  JournalInBucket run;
  run.commit(5);
  run.service.key_to_delay = segment;
  run.commit(200);
  run.journal.reset();
  ASSERT_FALSE(run.service.delayed.empty());
  run.service.objects[segment] = run.service.delayed;
  EXPECT_EQ(run.count_facts(run.files), 205U);
}

TEST(BucketJournal, AMissingPieceIsDamage) {
  JournalInBucket run;
  run.commit(10);
  run.service.objects.erase(std::next(run.service.objects.begin(), 4));
  const std::optional<Error> error = error_of([&] { run.count_facts(run.files); });
  EXPECT_TRUE(error && error->kind() == ErrorKind::kDamaged);
}

TEST(BucketJournal, AFollowerFetchesEachPieceOnceAndLosesNoneToAMerge) {
  JournalInBucket run;
  JournalReader reader(run.files, run.kDirectory);
  std::size_t seen = 0;
  const auto follow = [&] {
    const std::size_t before = run.service.requests;
    EXPECT_TRUE(reader.read_new([&](const JournalRecord& record) {
      EXPECT_EQ(record.parse().at("n").count(), seen++);
      return true;
    }));
    return run.service.requests - before;
  };
  run.commit(50);
  follow();
  run.commit(1);
  EXPECT_EQ(follow(), 3U);  // The listing, the new piece and the segment.
  run.commit(5);
  run.service.after_listing = [&] { run.commit(20); };
  follow();
  EXPECT_GE(seen, 56U);
  follow();
  EXPECT_EQ(seen, 76U);
}

}  // namespace
}  // namespace waypost
