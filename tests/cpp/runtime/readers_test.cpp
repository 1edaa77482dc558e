#include <algorithm>
#include <cmath>
#include <map>

#include "experiment/experiment_reader.h"
#include "experiment/summary_reader.h"
#include "experiment/trial_directories.h"
#include "journal/ownership.h"
#include "simulator/fake_world.h"
#include "state/ranking.h"
#include "state/summary.h"
#include "store/layout.h"
#include "support/memory_filesystem.h"
#include "support/support.h"
#include "views/page_data.h"

namespace waypost {
namespace {

// A bucket's objects in memory, with a count of the bytes that have been read from them.
class CountingObjectStore final : public ObjectStore {
 public:
  explicit CountingObjectStore(std::size_t& bytes_read) : bytes_read_(bytes_read) {}

  std::optional<std::string> get(const std::string& key) override {
    const auto found = objects_.find(key);
    if (found == objects_.end()) return std::nullopt;
    bytes_read_ += found->second.size();
    return found->second;
  }
  void put(const std::string& key, std::string_view bytes) override { objects_[key] = bytes; }
  bool put_if_absent(const std::string& key, std::string_view bytes) override {
    return objects_.emplace(key, bytes).second;
  }
  std::vector<Entry> list(const std::string& directory) override {
    std::vector<Entry> entries;
    for (const auto& [key, bytes] : objects_) {
      if (key.starts_with(directory + "/")) entries.push_back({key, bytes.size()});
    }
    return entries;
  }
  void remove(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) objects_.erase(key);
  }
  bool download(const std::string& key, const std::string& /*path*/) override { reject(key); }
  bool copy(const std::string& from, const std::string& /*to*/) override { reject(from); }
  void upload(const std::string& key, const std::string& /*path*/) override { reject(key); }

 private:
  [[noreturn]] static void reject(const std::string& key) { refuse("No reader moves {}.", key); }

  std::size_t& bytes_read_;
  std::map<std::string, std::string> objects_;
};

enum class Storage : std::uint8_t { kDisk, kBucket };

// Plays the owners of an experiment. It writes the journal's bytes itself, so that it can stop in
// the middle of a record.
class ScriptedOwner {
 public:
  static constexpr std::size_t kSegmentBytes = 2000;

  ScriptedOwner(Storage storage, std::uint64_t seed)
      : random_(seed),
        directory_(fs_, "/cache/run",
                   storage == Storage::kDisk
                       ? nullptr
                       : std::make_shared<Bucket>(std::make_unique<CountingObjectStore>(bytes_read),
                                                  clock_, "/cache", "s3://bucket")) {
    replace_experiment("first");
  }

  const ExperimentDirectory& directory() const { return directory_; }
  const ExperimentState& state() const { return state_; }
  bool is_alive() const { return ownership_.has_value(); }

  void replace_experiment(std::string_view id) {
    die();
    for (const std::string& name : records().list(journal())) {
      records().remove(join_path(journal(), name));
    }
    put_file(records(), join_path(directory_.path(), kIdentityName),
             to_json(Value::Map{{"format", "waypost-experiment"}, {"version", 1}, {"id", id}}));
  }

  // Begins an epoch that leaves out the journal's last `cut` facts. Readers see only the claim.
  void take_over(std::size_t cut = 0) {
    ownership_.emplace(records(), clock_, journal(), ClaimOptions());
    std::size_t kept = 0;
    replay_journal(records(), journal(), [&](const Value& /*fact*/) { ++kept; });
    kept -= std::min(kept, cut);
    state_ = {};
    JournalReader reader(records(), journal());
    reader.read_new([&](const JournalRecord& record) {
      if (kept-- == 0) return false;
      decode_facts(record.parse(), [this](const Fact& fact) { state_.apply(fact); });
      return true;
    });
    position_ = {.epoch = ownership_->epoch(), .records = reader.position().records};
    segment_.clear();
    append_record(epoch_header(reader.position()));
    const auto* metric = chance(0.8) ? "score" : "time_total_s";
    Value settings = test_settings(R"({"scheduler": {"kind": "fifo"}})");
    settings.set("metric", metric);
    add(fact::Opened{.time = tick(), .host = "host", .settings = std::move(settings)});
  }

  void close() {
    add(fact::Closed{tick()});
    publish_all();
    die();
  }

  void die() {
    ownership_.reset();
    unpublished_.clear();
  }

  // A power cut loses the end of the last segment, which a reader may have seen.
  void lose_unsynced_bytes() {
    die();
    if (segment_.empty()) return;
    segment_.resize(random_.below(segment_.size()));
    put_file(records(), position_.segment_path(journal()), segment_);
  }

  void add(Fact fact) {
    state_.apply(fact);
    append_record(encode_fact(std::move(fact)));
  }

  void publish_all() { publish(unpublished_.size()); }
  void publish_some() { publish(random_.below(unpublished_.size() + 1)); }

  void report(std::size_t index, Value metrics, std::optional<std::size_t> checkpoint = {}) {
    const Trial& trial = state_.trial(index);
    add(fact::Reported{.trial = index,
                       .generation = trial.generation(),
                       .iteration = trial.iteration + 1,
                       .time = tick(),
                       .seconds = random_.unit(),
                       .metrics = std::move(metrics),
                       .checkpoint = checkpoint});
  }

  void start_new_trial() {
    const std::size_t index = state_.trials().size();
    add(fact::Created{.trial = index, .config = random_config()});
    add(fact::Started{.trial = index, .time = tick()});
  }

  void add_random_facts() {
    const std::size_t trials = state_.trials().size();
    if (trials == 0 || (trials < 4 && chance(0.3))) return start_new_trial();
    const Trial& trial = state_.trial(random_.below(trials));
    if (trial.has_unwritten()) {
      const std::size_t id = trial.checkpoints.back().id;
      add(fact::Committed{trial.index, id, checkpoint_name(id), {.own_bytes = 10}});
    } else if (trial.status == TrialStatus::kRunning) {
      continue_attempt(trial);
    } else if (trial.ended()) {
      add(fact::Reopened{.trial = trial.index, .from_scratch = chance(0.5)});
    } else {
      const TrialCheckpoint* from = trial.resume_point();
      add(fact::Started{trial.index, tick(), from ? std::optional(from->id) : std::nullopt});
    }
  }

  bool chance(double probability) { return random_.unit() < probability; }

  std::size_t bytes_read = 0;  // From the bucket.
  // It may change each record before it is sealed.
  std::function<void(Value::Map&)> edit_record = [](Value::Map& /*record*/) {};

 private:
  FileSystem& records() const { return directory_.records(); }
  std::string journal() const { return directory_.journal_path(); }
  double tick() { return clock_.now += random_.unit(); }
  Value random_config() { return Value::Map{{"quality", random_.unit()}}; }

  Value random_metrics() {
    Value metrics = Value::Map{{"note", R"(a "quoted" } and a \)"}};
    if (chance(0.7)) metrics.set("score", chance(0.1) ? Value(NAN) : Value(random_.unit()));
    if (chance(0.2)) {
      metrics.set("deep", Value::Map{{"loss", chance(0.3) ? Value() : Value(random_.unit())}});
    }
    if (chance(0.05)) metrics.set("timesteps_this_iter", 3);
    return metrics;
  }

  void continue_attempt(const Trial& trial) {
    const Trial& donor = state_.trial(random_.below(state_.trials().size()));
    if (chance(0.7)) {
      for (std::size_t i = random_.below(6); i > 0; --i) report(trial.index, random_metrics());
      if (chance(0.3)) report(trial.index, random_metrics(), trial.next_checkpoint);
    } else if (chance(0.3) && donor.newest_committed() != nullptr) {
      add(fact::Cloned{trial.index, donor.index, donor.newest_committed()->id, random_config()});
    } else if (chance(0.6)) {
      add(fact::Failed{trial.index, Value::Map{{"type", "E"}, {"message", "m"}}, chance(0.7)});
    } else {
      add(fact::Finished{trial.index});
    }
  }

  void append_record(Value record) {
    record.map().emplace(record.map().begin(), "seq", position_.records++);
    edit_record(record.map());
    append_sealed(unpublished_, record);
    unpublished_ += '\n';
  }

  void publish(std::size_t bytes) {
    if (segment_.size() >= kSegmentBytes && segment_.ends_with('\n')) {
      ++position_.segment;
      segment_.clear();
    }
    segment_ += unpublished_.substr(0, bytes);
    unpublished_.erase(0, bytes);
    put_file(records(), position_.segment_path(journal()), segment_);
  }

  Random random_;
  FakeClock clock_;
  MemoryFileSystem fs_;
  ExperimentDirectory directory_;
  std::optional<Ownership> ownership_;
  ExperimentState state_;
  JournalPosition position_;
  std::string segment_;
  std::string unpublished_;
};

// Describes everything that the commands show of a summary.
std::string describe_summary(const ExperimentSummary& summary) {
  const ExperimentState& state = *summary.state;
  Value::List parts{summary.is_live};
  for (const char* metric : {"score", "deep/loss", "timesteps_total"}) {
    parts.emplace_back(best_trial(state, {metric, Mode::kMax}, "last", /*skip_infinite=*/true));
  }
  for (const Trial& trial : state.trials()) {
    parts.push_back(summarize_trial(state, trial, {"quality"}));
    parts.push_back(summarize_lineage(state, trial));
    for (const TrialCheckpoint& each : trial.checkpoints) {
      parts.push_back(summarize_checkpoint(state, trial, each));
    }
  }
  return to_json(parts);
}

ExperimentSummary read_every_result(const ExperimentDirectory& directory) {
  const auto state = std::make_shared<ExperimentState>();
  const bool is_live = directory.replay([&](const Fact& fact) { state->apply(fact); });
  return {state, is_live};
}

std::string describe_page(const PageData& page) { return page.json + to_json(page.index); }

// Keeps a summary, a page and a count of restarts up to date, and compares them with fresh reads.
class Watchers {
 public:
  explicit Watchers(const ExperimentDirectory& directory)
      : directory_(directory),
        summary_(directory),
        page_(directory),
        counter_(directory, {.reset = [this] { ++resets; }, .apply = [](const Fact&) {}}) {}

  void expect_equal_to_fresh_reads() {
    ExperimentSummary whole;
    if (const auto error = error_of([&] { whole = read_every_result(directory_); })) {
      ASSERT_THAT(error->what(), HasSubstr("There is no experiment"));
      ASSERT_EQ(message_of(ErrorKind::kInvalid, [&] { summary_.refresh(); }), error->what());
      ASSERT_EQ(message_of(ErrorKind::kInvalid, [&] { page_.refresh(); }), error->what());
      return;
    }
    counter_.refresh();
    ASSERT_EQ(describe_summary(summary_.refresh()), describe_summary(whole));
    ASSERT_EQ(describe_summary(read_summary(directory_)), describe_summary(whole));
    if (const std::optional<PageData> changed = page_.refresh()) shown_ = describe_page(*changed);
    ASSERT_EQ(shown_, describe_page(*PageReader(directory_).refresh()));
    ASSERT_FALSE(page_.refresh());
  }

  std::size_t resets = 0;

 private:
  const ExperimentDirectory& directory_;
  SummaryReader summary_;
  PageReader page_;
  ExperimentReader counter_;
  std::string shown_;
};

// Takes one random step. Returns true if a reader may have to start over because of it.
bool take_random_step(ScriptedOwner& owner, std::size_t step) {
  if (owner.chance(0.01)) {
    // An experiment that is restored from a backup keeps its id.
    owner.replace_experiment(owner.chance(0.5) ? "first" : std::to_string(step));
    return true;
  }
  if (!owner.is_alive()) {
    const bool cuts = owner.chance(0.3);
    owner.take_over(cuts ? 1 + step % 12 : 0);
    return cuts;
  }
  if (owner.chance(0.05)) {
    owner.close();
    return false;
  }
  if (owner.chance(0.07)) {
    owner.chance(0.5) ? owner.die() : owner.lose_unsynced_bytes();
    return true;
  }
  owner.add_random_facts();
  owner.chance(0.5) ? owner.publish_some() : owner.publish_all();
  return false;
}

class ReadersTest : public testing::TestWithParam<Storage> {};

TEST_P(ReadersTest, ARefreshedReaderEqualsAFreshRead) {
  for (std::size_t seed = 0; seed < count_from_environment("WAYPOST_READER_SEEDS", 6); ++seed) {
    ScriptedOwner owner(GetParam(), 2 * seed + static_cast<std::size_t>(GetParam()));
    Watchers watchers(owner.directory());
    std::size_t disruptions = 0;
    for (std::size_t step = 0; step < 100; ++step) {
      disruptions += take_random_step(owner, step) ? 1 : 0;
      if (!owner.chance(0.4)) continue;
      ASSERT_NO_FATAL_FAILURE(watchers.expect_equal_to_fresh_reads())
          << "seed " << seed << ", step " << step;
    }
    // A power cut costs one restart for the lost facts, and one for the owner's return.
    EXPECT_LE(watchers.resets, 1 + 2 * disruptions) << "seed " << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(Storages, ReadersTest, testing::Values(Storage::kDisk, Storage::kBucket));

// One running trial in a bucket, which has reported `results` times.
class LongJournalTest : public testing::Test {
 protected:
  void write_results(std::size_t results) {
    owner.take_over();
    owner.start_new_trial();
    for (std::size_t i = 0; i < results; ++i) report_score();
  }
  void report_score() {
    owner.report(0, Value::Map{{"score", owner.state().trial(0).iteration}});
    owner.publish_all();
  }
  template <class Operation>
  std::size_t bytes_read_by(const Operation& operation) {
    owner.bytes_read = 0;
    operation();
    return owner.bytes_read;
  }

  static constexpr std::size_t kFewSegments = 5 * ScriptedOwner::kSegmentBytes;
  ScriptedOwner owner{Storage::kBucket, 0};
};

TEST_F(LongJournalTest, ARefreshReadsOnlyTheEndOfTheJournal) {
  write_results(500);
  SummaryReader summary(owner.directory());
  PageReader page(owner.directory());
  EXPECT_GT(bytes_read_by([&] { summary.refresh(); }), 10 * kFewSegments);
  page.refresh();
  for (int run = 0; run < 2; ++run) {
    report_score();
    EXPECT_LT(bytes_read_by([&] { summary.refresh(); }), kFewSegments);
    EXPECT_LT(bytes_read_by([&] { EXPECT_TRUE(page.refresh()); }), kFewSegments);
    owner.close();
    owner.take_over();
    owner.add(fact::Started{.trial = 0});
  }
}

TEST_F(LongJournalTest, OpeningAndFindingATrialReadOnlyTheStart) {
  write_results(500);
  const ExperimentDirectory& directory = owner.directory();
  const std::string id = owner.state().trial(0).id;
  EXPECT_LT(bytes_read_by([&] { require_experiment(directory); }), kFewSegments);
  EXPECT_LT(bytes_read_by([&] { EXPECT_EQ(find_trial_directory(directory, id), id); }),
            kFewSegments);

  owner.add(fact::Created{.trial = 1, .directory = "chosen"});
  owner.add(fact::Cloned{.trial = 2});
  owner.publish_all();
  EXPECT_EQ(find_trial_directory(directory, owner.state().trial(1).id), "chosen");
  EXPECT_EQ(find_trial_directory(directory, owner.state().trial(2).id), owner.state().trial(2).id);
  EXPECT_EQ(find_trial_directory(directory, "unknown"), std::nullopt);
}

TEST_F(LongJournalTest, ASummarySkipsResultsWhateverTheOrderOfTheirMembers) {
  Random random(0);
  owner.edit_record = [&](Value::Map& record) {
    record.emplace_back("later", parse_json(R"({"trial": 9, "list": [{"checkpoint": "]"}]})"));
    for (std::size_t i = record.size(); i > 1; --i) {
      std::swap(record[i - 1], record[random.below(i)]);
    }
  };
  write_results(100);
  const ExperimentSummary summary = read_summary(owner.directory());
  EXPECT_EQ(describe_summary(summary), describe_summary(read_every_result(owner.directory())));
  EXPECT_EQ(summary.state->trial(0).history.size(), 2);
}

TEST_F(LongJournalTest, ASummaryHasTheLastValueOfAMetricThatLaterResultsLack) {
  write_results(10);
  for (int i = 0; i < 10; ++i) owner.report(0, Value::Map{{"other", i}});
  owner.publish_all();
  const auto state = read_summary(owner.directory()).state;
  EXPECT_EQ(best_trial(*state, {"score", Mode::kMax}, "last", /*skip_infinite=*/true), 0);
  EXPECT_EQ(state->trial(0).history.size(), 4);
}

TEST_F(LongJournalTest, ASummaryReportsARecordThatIsOutOfOrder) {
  write_results(3);
  SummaryReader summary(owner.directory());
  summary.refresh();
  owner.edit_record = [](Value::Map& record) { record.front().second = 1000; };
  report_score();
  for (int refresh = 0; refresh < 2; ++refresh) {
    EXPECT_THAT(message_of(ErrorKind::kDamaged, [&] { summary.refresh(); }),
                HasSubstr("missing or out of order"));
  }
}

TEST_F(LongJournalTest, ThePageThinsALongCurveAgainWhenItGrows) {
  write_results(2100);
  PageReader page(owner.directory());
  EXPECT_THAT(page.refresh()->json, HasSubstr(R"("thinned":true)"));
  report_score();
  EXPECT_EQ(page.refresh()->json, PageReader(owner.directory()).refresh()->json);
}

}  // namespace
}  // namespace waypost
