#include "experiment/sync_planner.h"

#include "journal/journal.h"
#include "simulator/fake_world.h"
#include "store/layout.h"
#include "store/manifest.h"
#include "support/memory_filesystem.h"
#include "support/support.h"

namespace waypost {
namespace {

// A local experiment in /run, and a Syncer that copies it to /remote on the same filesystem.
class MirroredRun {
 public:
  MirroredRun() {
    put_file(fs, "/run/experiment.json", "{}");
    journal_.replay([](const Value& /*fact*/) {});
    add(fact::Opened{.settings = test_settings()});
  }

  void add(Fact fact) {
    journal_.append(encode_fact(std::move(fact)));
    journal_.flush();
  }

  void create_trial(std::size_t trial) {
    add(fact::Created{.trial = trial, .directory = name_of(trial)});
    put_file(fs, text("/run/trials/{}/stdout", name_of(trial)), "output");
  }

  void commit(std::size_t trial, std::size_t checkpoint) {
    put_file(fs, join_path("/run/" + path_of(trial, checkpoint), kManifestName), "{}");
    add(fact::Committed{trial, checkpoint, checkpoint_name(checkpoint)});
  }

  void drop(std::size_t trial, std::size_t checkpoint) {
    add(fact::Dropped{trial, checkpoint});
    remove_tree(fs, "/run/" + path_of(trial, checkpoint));
  }

  // Takes the plan's steps, and returns the remote path of each file and deletion, in order.
  std::vector<std::string> carry_out(const SyncPlan& plan) {
    std::vector<std::string> steps;
    for (const SyncPlan::Upload& upload : plan.uploads) {
      walk_tree(fs, upload.local_directory, [&](const std::string& path, const FileInfo& info) {
        if (info.kind != FileKind::kFile) return true;
        steps.push_back(join_path(upload.remote_directory, path));
        bytes_sent += info.size;
        put_file(fs, "/remote/" + steps.back(),
                 contents_of(fs, join_path(upload.local_directory, path)));
        return true;
      });
      planner->confirm_upload();
    }
    for (const std::string& path : plan.deletions) {
      steps.push_back("delete " + path);
      remove_tree(fs, "/remote/" + path);
      planner->confirm_deletion(path);
    }
    return steps;
  }

  // Syncs one trial, and counts the directories that the planner scans for it.
  std::vector<std::string> sync(std::size_t trial) {
    fs.before_read = [this](std::string_view call, const std::string& /*path*/) {
      if (call == "list") ++scans;
    };
    const SyncPlan plan = planner->plan({name_of(trial)});
    fs.before_read = nullptr;
    return carry_out(plan);
  }

  // Replaces the planner, as the next run after a kill does.
  void restart_planner() {
    planner.emplace(fs, "/run", "remote");
    planner->compare_journal("/remote/journal", /*resume=*/true);
  }

  static std::string name_of(std::size_t trial) { return text("t{}", trial); }
  static std::string path_of(std::size_t trial, std::size_t checkpoint) {
    return text("trials/{}/{}", name_of(trial), checkpoint_name(checkpoint));
  }

  MemoryFileSystem fs;
  std::optional<SyncPlanner> planner{std::in_place, fs, "/run", "remote"};
  std::size_t scans = 0;
  std::size_t bytes_sent = 0;

 private:
  FakeClock clock_;
  Journal journal_{fs, clock_, "/run/journal", {}};
};

TEST(SyncPlannerTest, SendsFilesAndCheckpointsThenTheJournalThenDeletes) {
  MirroredRun run;
  run.create_trial(0);
  run.create_trial(1);
  run.commit(1, 0);
  EXPECT_THAT(run.sync(0), ElementsAre("experiment.json", "trials/t0/stdout",
                                       "trials/t1/checkpoint_000000/waypost-manifest.json",
                                       "journal/000001-000000.jsonl"));
  EXPECT_THAT(run.sync(0), IsEmpty());
  run.commit(1, 1);
  run.drop(1, 0);
  EXPECT_THAT(run.sync(0),
              ElementsAre("trials/t1/checkpoint_000001/waypost-manifest.json",
                          "journal/000001-000000.jsonl", "delete trials/t1/checkpoint_000000"));
  EXPECT_THAT(run.carry_out(run.planner->plan_all()), ElementsAre("trials/t1/stdout"));
}

TEST(SyncPlannerTest, DeletesADroppedCheckpointOnlyOnceItIsGoneLocally) {
  MirroredRun run;
  run.create_trial(0);
  run.commit(0, 0);
  run.sync(0);
  run.add(fact::Dropped{0, 0});
  EXPECT_THAT(run.sync(0), ElementsAre("journal/000001-000000.jsonl"));
  remove_tree(run.fs, "/run/" + MirroredRun::path_of(0, 0));
  EXPECT_THAT(run.sync(1), ElementsAre("delete trials/t0/checkpoint_000000"));
}

TEST(SyncPlannerTest, TheNextRunSendsNoCheckpointTwiceAndDeletesAPartialUpload) {
  MirroredRun run;
  run.create_trial(0);
  run.commit(0, 0);
  run.sync(0);
  run.commit(0, 1);
  run.planner->plan({});
  run.drop(0, 1);
  run.restart_planner();
  EXPECT_THAT(run.sync(1), ElementsAre("experiment.json", "journal/000001-000000.jsonl",
                                       "delete trials/t0/checkpoint_000001"));
}

TEST(SyncPlannerTest, ReadsTheRecordThatRelease01Wrote) {
  MirroredRun run;
  run.create_trial(0);
  run.commit(0, 1);
  run.sync(0);
  put_file(run.fs, "/run/.waypost-sync/checkpoints.json",
           R"({"remote": {"trials/t0/checkpoint_000000": true, )"
           R"("trials/t0/checkpoint_000001": true}})");
  run.restart_planner();
  EXPECT_THAT(run.sync(1), ElementsAre("experiment.json", "delete trials/t0/checkpoint_000000"));
}

void run_trials(MirroredRun& run, std::size_t trials) {
  for (std::size_t trial = 0; trial < trials; ++trial) {
    run.create_trial(trial);
    run.commit(trial, 0);
    run.sync(trial);
    run.commit(trial, 1);
    run.drop(trial, 0);
    run.sync(trial);
  }
}

TEST(SyncPlannerTest, FourTimesTheTrialsCostFourTimesAsMuch) {
  MirroredRun small;
  MirroredRun large;
  run_trials(small, 50);
  run_trials(large, 200);
  EXPECT_GT(small.scans, 100);
  EXPECT_LT(large.scans, 5 * small.scans);
}

}  // namespace
}  // namespace waypost
