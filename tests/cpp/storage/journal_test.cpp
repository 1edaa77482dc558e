#include "journal/journal.h"

#include <numeric>

#include "support/memory_filesystem.h"
#include "support/support.h"

namespace waypost {
namespace {

using Numbers = std::vector<std::int64_t>;

class JournalTest : public testing::Test {
 protected:
  void SetUp() override { make_directories(fs, directory); }

  JournalWriter begin(std::size_t epoch, std::uint64_t segment_bytes = 1U << 20U) {
    return {fs, directory, epoch, replay_journal(fs, directory, [](const Value&) {}),
            segment_bytes};
  }
  static void write(JournalWriter& writer, const Numbers& numbers) {
    for (const std::int64_t number : numbers) {
      writer.append(Value::Map{{"n", number}});
      writer.flush();
    }
  }
  void write_epoch(std::size_t epoch, const Numbers& numbers) {
    JournalWriter writer = begin(epoch);
    write(writer, numbers);
  }
  Numbers read() {
    Numbers numbers;
    replay_journal(fs, directory,
                   [&](const Value& fact) { numbers.push_back(fact["n"].integer()); });
    return numbers;
  }
  std::string damage() {
    return message_of(ErrorKind::kDamaged, [&] { read(); });
  }

  MemoryFileSystem fs;
  std::string directory = "/run/journal";
  std::string first = directory + "/000001-000000.jsonl";
};

TEST_F(JournalTest, ReplaysAcrossSegmentsAndEpochs) {
  Numbers numbers(50);
  std::iota(numbers.begin(), numbers.end(), 0);
  JournalWriter writer = begin(1, 300);
  write(writer, numbers);
  write_epoch(2, {50});
  numbers.push_back(50);
  EXPECT_EQ(read(), numbers);
  EXPECT_GT(fs.list(directory).size(), 5);
}

TEST_F(JournalTest, CutsATailTornAtAnyByteAndGoesOn) {
  write_epoch(1, {1, 2, 3});
  const std::string whole = contents_of(fs, first);
  for (std::size_t size = 0; size <= whole.size(); ++size) {
    fs.remove(directory + "/000002-000000.jsonl");
    put_file(fs, first, whole.substr(0, size));
    Numbers expected = {1, 2, 3};
    const auto lines = std::ranges::count(whole.substr(0, size), '\n');
    expected.resize(static_cast<std::size_t>(std::max<std::int64_t>(lines - 1, 0)));
    ASSERT_EQ(read(), expected) << size;
    write_epoch(2, {9});
    expected.push_back(9);
    ASSERT_EQ(read(), expected) << size;
  }
}

TEST_F(JournalTest, ReportsDamageAtAnyByteOfTheMiddleWithItsOffset) {
  write_epoch(1, {1, 2, 3});
  const std::string whole = contents_of(fs, first);
  for (std::size_t at = 0; at < whole.rfind("{\"seq\""); ++at) {
    std::string damaged = whole;
    damaged[at] ^= 1;
    put_file(fs, first, damaged);
    const std::size_t record = at == 0 ? 0 : whole.rfind('\n', at - 1) + 1;
    ASSERT_THAT(damage(), HasSubstr(text("{} is damaged at byte {}:", first, record))) << at;
  }
}

TEST_F(JournalTest, ReadsUpToDamageAtAnyByteAndThenPastIt) {
  write_epoch(1, {1, 2});
  write_epoch(2, {3, 4});
  write_epoch(3, {5});
  const std::string second = directory + "/000002-000000.jsonl";
  const std::string whole = contents_of(fs, second);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] ^= 1;
    put_file(fs, second, damaged);
    Numbers found;
    const auto note = [&](const Value& fact) { found.push_back(fact["n"].integer()); };
    JournalReader reader(fs, directory);
    EXPECT_THAT(message_of(ErrorKind::kDamaged,
                           [&] {
                             reader.read_new([&](const JournalRecord& record) {
                               note(record.parse());
                               return true;
                             });
                           }),
                HasSubstr("waypost repair"));
    // Line 0 is the header, and the others hold 3 and 4.
    const auto line = std::ranges::count(whole.substr(0, at), '\n');
    ASSERT_EQ(found, line == 2 ? Numbers({1, 2, 3}) : Numbers({1, 2})) << at;
    reader.read_past_damage(note);
    Numbers expected = {1, 2, 3, 4, 5};
    if (line > 0) std::erase(expected, line + 2);
    ASSERT_EQ(found, expected) << at;
  }
}

TEST_F(JournalTest, NoticesAMissingRecordOrSegment) {
  write_epoch(1, {1, 2, 3});
  write_epoch(2, {4});
  std::string bytes = contents_of(fs, first);
  const std::size_t record = bytes.find("{\"seq\":2");
  put_file(fs, first, bytes.erase(record, bytes.find("{\"seq\":3") - record));
  EXPECT_THAT(damage(), HasSubstr("missing or out of order"));
  fs.remove(first);
  EXPECT_THAT(damage(), HasSubstr("000001-000000.jsonl"));
}

TEST_F(JournalTest, IgnoresWhatAReplacedOwnerWritesLater) {
  JournalWriter replaced = begin(1, 300);
  write(replaced, {1});
  write_epoch(2, {2});
  write(replaced, {-1, -2, -3, -4, -5, -6});
  EXPECT_THAT(read(), ElementsAre(1, 2));
}

TEST_F(JournalTest, APowerCutKeepsWhatWasSyncedAndWhatANewEpochBuiltOn) {
  write_epoch(1, {1});
  JournalWriter writer = begin(2);
  write(writer, {2});
  writer.sync();
  write(writer, {3});
  fs.cut_power();
  EXPECT_THAT(read(), ElementsAre(1, 2));
}

TEST_F(JournalTest, NeverRetriesAFailedSync) {
  JournalWriter writer = begin(1);
  write(writer, {1});
  fs.before_change = [](std::string_view, const std::string& path) -> bool {
    fail_storage("sync", path, EIO);
  };
  EXPECT_THROW(writer.sync(), Error);
  fs.before_change = nullptr;
  EXPECT_THROW(writer.sync(), Error);
  EXPECT_THROW(write(writer, {2}), Error);
}

class OwnershipTest : public JournalTest {
 protected:
  Ownership claim(const ProcessIdentity& who) {
    return {fs, clock, directory, {who, 30, [this](const std::string& why) { reason = why; }}};
  }

  FakeClock clock;
  std::string reason;
  ProcessIdentity here = ProcessIdentity::current();
  ProcessIdentity elsewhere{.host = "far", .boot_id = "another", .pid = 7};
};

TEST_F(OwnershipTest, RefusesWhileTheOwnerLivesAndFollowsARelease) {
  {
    const Ownership owner = claim(here);
    EXPECT_THAT(message_of(ErrorKind::kBusy, [&] { claim(here); }),
                HasSubstr(text("process {} on {}", here.pid, here.host)));
  }
  EXPECT_EQ(claim(elsewhere).epoch(), 2);
  EXPECT_EQ(clock.now, 0);
}

TEST_F(OwnershipTest, TakesOverAtOnceFromADeadProcessWhosePidWasReused) {
  ProcessIdentity dead = here;
  dead.start_ticks = "1";
  const Ownership stale = claim(dead);
  EXPECT_EQ(claim(here).epoch(), 2);
  EXPECT_EQ(clock.now, 0);
}

TEST_F(OwnershipTest, WaitsVisiblyForASilentRemoteOwnerAndFencesIt) {
  const Ownership remote = claim(elsewhere);
  const Ownership local = claim(here);
  EXPECT_NEAR(clock.now, 30, 0.1);
  EXPECT_THAT(reason, HasSubstr("process 7 on far"));
  EXPECT_THAT(message_of(ErrorKind::kBusy, [&] { remote.check(); }), HasSubstr("no longer owns"));
  local.check();
}

TEST_F(OwnershipTest, RefusesARemoteOwnerThatRenews) {
  Ownership remote = claim(elsewhere);
  clock.on_sleep = [&] { remote.renew_if_due(); };
  EXPECT_THAT(message_of(ErrorKind::kBusy, [&] { claim(here); }), HasSubstr("process 7 on far"));
  EXPECT_LT(clock.now, 11);
}

TEST_F(OwnershipTest, WaitsForABriefOwnerHereOrElsewhere) {
  for (const ProcessIdentity& who : {here, elsewhere}) {
    std::optional<Ownership> brief;
    brief.emplace(fs, clock, directory, ClaimOptions{.claimant = who, .is_brief = true});
    const double ends_at = clock.now + 100;
    clock.on_sleep = [&] {
      if (brief) brief->renew_if_due();
      if (clock.now > ends_at) brief.reset();
    };
    claim(here);
    EXPECT_GT(clock.now, ends_at);
    clock.on_sleep = nullptr;
  }
}

TEST_F(OwnershipTest, ACopyOfALiveExperimentIsFree) {
  const Ownership original = claim(here);
  put_file(fs, "/copy/journal/000001.owner", contents_of(fs, directory + "/000001.owner"));
  EXPECT_EQ(Ownership(fs, clock, "/copy/journal", {}).epoch(), 2);
  original.check();
}

}  // namespace
}  // namespace waypost
