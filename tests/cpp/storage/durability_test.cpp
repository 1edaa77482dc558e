#include <deque>
#include <regex>

#include "manager/managed_store.h"
#include "store/export.h"
#include "support/store_support.h"

namespace waypost {
namespace {

constexpr const char* kRoot = "/home/run";
constexpr auto kScores = std::to_array<int>({1, 9, 2, 3, 4, 10, 5});

const Bytes& version(std::size_t step) {
  static const auto versions = [] {
    std::deque<Bytes> all;
    while (all.size() < kScores.size()) all.emplace_back(std::vector{10UL, 131'072UL}, all.size());
    return all;
  }();
  return versions.at(step);
}

std::unique_ptr<ManagedStore> open_store(FileSystem& fs, Clock& clock, Value settings) {
  // Each owner takes the earlier ones for dead.
  static const ProcessIdentity identity = [] {
    ProcessIdentity self = ProcessIdentity::current();
    self.start_ticks = "0";
    return self;
  }();
  return std::make_unique<ManagedStore>(
      fs, clock, kRoot,
      ManagedStore::Options{
          .settings = std::move(settings), .identity = identity, .simulated = true});
}

// What the calls that have returned so far guarantee.
struct Promises {
  int session = 0;
  int newest_step = -1;
  int best_score = -1;
  std::string pinned;
};

// Returns the promise that the disk breaks, or an empty string. After an I/O error the journal
// itself may be lost, so fewer promises hold.
std::string broken_promise(FileSystem& fs, const Promises& promised, bool after_errors) {
  FakeClock clock;
  const auto store = open_store(fs, clock, Value());
  const auto step_of = [](const Value& metrics) { return metrics.at("step").count(); };
  for (const std::string& name : fs.list(kRoot)) {
    if (!checkpoint_id(name)) continue;
    const std::string directory = join_path(kRoot, name);
    const std::size_t step = step_of(require_manifest(fs, directory).about["metrics"]);
    if (load_tensors(fs, directory) != version(step).tensors) return name + " has other bytes";
    if (step == 0 && contents_of(fs, join_path(directory, kMetadataName)) != "{}")
      return "metadata";
  }
  Promises found;
  for (const CatalogEntry& entry : store->entries()) {
    require_manifest(fs, join_path(kRoot, entry.name));
    found.newest_step = static_cast<int>(step_of(entry.label.metrics));
    found.best_score = std::max(found.best_score, kScores.at(step_of(entry.label.metrics)));
    if (entry.pinned && entry.name == promised.pinned) found.pinned = entry.name;
  }
  if (found.newest_step < promised.newest_step) return "the newest is lost";
  if (found.best_score < promised.best_score) return "the best is lost";
  if (found.pinned != promised.pinned) return "the pin is lost";

  store->claim();
  store->tidy();
  if (!fs.list(join_path(kRoot, kStagingName)).empty()) return "recovery left staging";
  if (after_errors) return {};
  if (store->settings()["session"].as_number().value_or(0) < promised.session) return "settings";
  const auto on_disk = std::ranges::count_if(
      fs.list(kRoot), [](const std::string& name) { return checkpoint_id(name).has_value(); });
  if (std::cmp_not_equal(on_disk, store->entries().size())) return "recovery left a checkpoint";
  return join(store->take_notices(), " ");
}

// Runs every kind of save, a pin, deletions, a kill in the middle of a commit, and the recovery.
class Scenario {
 public:
  enum class Fault : std::uint8_t { kNone, kKill, kNoSpace, kIoError };
  struct Plan {
    bool cut_power_at_each_call = false;
    Fault fault = Fault::kNone;
    std::size_t at = 0;
    std::string skipped_sync;
    bool hard_links = true;
  };

  explicit Scenario(Plan plan) : plan_(std::move(plan)) {
    fs_.has_hard_links = plan_.hard_links;
    put_file(fs_, "/home/files/deep/file", "contents");
    export_source(fs_, {.state = version(6).state}, "/home/exported");
    fs_.before_read = [this](std::string_view call, const std::string& path) {
      inject(call, path);
    };
    fs_.before_change = [this](std::string_view call, const std::string& path) {
      // Nothing differs before the skipped sync.
      if (plan_.cut_power_at_each_call && (plan_.skipped_sync.empty() || skipped_)) cut_power();
      inject(call, path);
      return !call.starts_with("sync") || !is_skipped(path);
    };
    for (std::size_t step = 0; step < kScores.size() && problem.empty(); ++step) {
      const std::optional<Error> error = error_of([&] { save(step); });
      if (error && !killed_ && plan_.fault == Fault::kNone) problem = error->what();
      if (killed_) store_.reset();
      killed_ = kill_before_sync_ = false;
      if (plan_.cut_power_at_each_call || error) cut_power();
    }
    fs_.before_read = nullptr;
    fs_.before_change = nullptr;
    cut_power();
    // One fault costs one save at most, beside the one that the scenario kills.
    if (problem.empty() && saves_ + 2 < kScores.size()) problem = "saving did not go on";
  }

  std::string problem;
  std::size_t calls = 0;
  std::size_t outcomes = 0;
  std::vector<std::string> syncs;

 private:
  void save(std::size_t step) {
    if (!store_) {
      Value settings = parse_json(R"({"num_to_keep":1,"score_attribute":"s","score_order":"max"})");
      settings.set("session", ++session_);
      store_ = open_store(fs_, clock_, settings);
    }
    store_->claim();
    promised_.session = session_;
    const PendingCheckpoint pending = pending_for(step);
    kill_before_sync_ = step == 4;
    next_id_ = std::max(next_id_, store_->next_id());
    const std::string path = store_->commit(
        pending, next_id_++, {.metrics = Value::Map{{"step", step}, {"s", kScores.at(step)}}});
    promised_.newest_step = static_cast<int>(step);
    promised_.best_score = std::max(promised_.best_score, kScores.at(step));
    ++saves_;
    store_->tidy();
    if (step > 0) return;
    store_->set_pinned(base_name(path), true);
    promised_.pinned = base_name(path);
  }

  PendingCheckpoint pending_for(std::size_t step) {
    if (step == 6) return {stage_files(fs_, kRoot, {"/home/exported"}, nullptr)};
    if (step == 2) {
      SharedFiles* shared = &store_->store().shared_files();
      return {.staged_directory = stage_files(fs_, kRoot, {.state = version(step).state}, shared),
              .streamed = true};
    }
    PendingCheckpoint pending = version(step).snapshot(pool_);
    if (step > 0) return pending;
    const CheckpointSource files{"/home/files", {}, {{std::string(kMetadataName), "{}"}}};
    pending.staged_directory = stage_files(fs_, kRoot, files, nullptr);
    return pending;
  }

  void inject(std::string_view call, const std::string& path) {
    const bool is_due = calls++ == plan_.at;
    killed_ = killed_ || (is_due && plan_.fault == Fault::kKill) ||
              (kill_before_sync_ && call == "sync directory" && path == kRoot);
    if (killed_) fail_storage(call, path, ECANCELED);
    if (is_due && plan_.fault == Fault::kNoSpace) fail_storage(call, path, ENOSPC);
    if (is_due && plan_.fault == Fault::kIoError) fail_storage(call, path, EIO);
  }

  // A sync is named by its path and its count at that path, because threads vary the overall order.
  bool is_skipped(const std::string& path) {
    static const std::regex random_part("[0-9a-f]{16}");
    const std::string place = std::regex_replace(path, random_part, "*");
    syncs.push_back(text("{} #{}", place, ++turns_[place]));
    const bool skip = syncs.back() == plan_.skipped_sync;
    skipped_ = skipped_ || skip;
    return skip;
  }

  void cut_power() {
    if (!problem.empty()) return;
    const bool after_errors = plan_.fault == Fault::kNoSpace || plan_.fault == Fault::kIoError;
    for (const auto& disk : fs_.power_cut_outcomes()) {
      ++outcomes;
      const auto error =
          error_of([&] { problem = broken_promise(*disk, promised_, after_errors); });
      if (error) problem = error->what();
      if (!problem.empty()) return;
    }
  }

  Plan plan_;
  MemoryFileSystem fs_;
  FakeClock clock_;
  BufferPool pool_{1U << 30U};
  Promises promised_;
  std::map<std::string, int> turns_;
  int session_ = 0;
  std::size_t next_id_ = 0;
  std::size_t saves_ = 0;
  bool killed_ = false;
  bool kill_before_sync_ = false;
  bool skipped_ = false;
  std::unique_ptr<ManagedStore> store_;
};

// The sanitizers are slow, so their runs sample one case in WAYPOST_STRIDE.
std::size_t stride() { return count_from_environment("WAYPOST_STRIDE", 1); }

TEST(Durability, APowerCutAtAnyCallKeepsEveryPromise) {
  for (const bool hard_links : {true, false}) {
    const Scenario run({.cut_power_at_each_call = true, .hard_links = hard_links});
    EXPECT_EQ(run.problem, "");
    EXPECT_GT(run.outcomes, 1000);
  }
}

TEST(Durability, ThatTestFailsWithoutAnyOneSync) {
  const Scenario unbroken({});
  ASSERT_GT(unbroken.syncs.size(), 35);
  for (std::size_t i = 0; i < unbroken.syncs.size(); i += stride()) {
    const std::string& sync = unbroken.syncs[i];
    EXPECT_NE(Scenario({.cut_power_at_each_call = true, .skipped_sync = sync}).problem, "") << sync;
  }
}

TEST(Durability, APowerCutWhileTheJournalIsCompactedKeepsEveryPromise) {
  MemoryFileSystem fs;
  FakeClock clock;
  BufferPool pool(1U << 30U);
  const auto store = open_store(fs, clock, parse_json(R"({"num_to_keep":1,"session":1})"));
  store->claim();
  Promises promised{.session = 1, .newest_step = 1};
  for (std::size_t id = 0; id < 20; ++id) {
    const std::string path =
        store->commit(version(1).snapshot(pool), id, {.metrics = Value::Map{{"step", 1}}});
    if (id == 3) store->set_pinned(promised.pinned = base_name(path), true);
    store->tidy();
  }
  store->release();

  std::size_t outcomes = 0;
  fs.before_change = [&](std::string_view call, const std::string& path) {
    for (const auto& disk : fs.power_cut_outcomes()) {
      ++outcomes;
      EXPECT_EQ(broken_promise(*disk, promised, false), "") << call << " " << path;
    }
    return true;
  };
  store->claim();
  fs.before_change = nullptr;
  EXPECT_GT(outcomes, 10);
  EXPECT_FALSE(exists(fs, join_path(kRoot, "journal/000001-000000.jsonl")));
  EXPECT_EQ(store->next_id(), 20);
}

class DurabilityUnder : public testing::TestWithParam<Scenario::Fault> {};

TEST_P(DurabilityUnder, AFaultAtAnyCallLosesNothingAndSavingGoesOn) {
  const std::size_t calls = Scenario({}).calls;
  ASSERT_GT(calls, 300);
  for (std::size_t at = 0; at < calls; at += stride()) {
    EXPECT_EQ(Scenario({.fault = GetParam(), .at = at}).problem, "") << "call " << at;
  }
}

INSTANTIATE_TEST_SUITE_P(Each, DurabilityUnder,
                         testing::Values(Scenario::Fault::kKill, Scenario::Fault::kNoSpace,
                                         Scenario::Fault::kIoError));

}  // namespace
}  // namespace waypost
