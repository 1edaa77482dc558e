#include "simulator/fake_world.h"
#include "state/ranking.h"
#include "support/support.h"

namespace waypost {
namespace {

constexpr std::uint64_t kSeeds = 40;

TEST(Controller, AKilledSearchKeepsTheSameBestCheckpoints) {
  const auto best_iterations = [](const FakeWorld& world) {
    std::vector<std::size_t> iterations;
    for (const Trial& trial : world.state().trials()) {
      iterations.push_back(best_checkpoints(world.state().settings(), trial).back()->iteration);
    }
    return iterations;
  };
  FakeWorld unbroken({}, 0);
  unbroken.run();
  ASSERT_THAT(unbroken.outcome(), AllOf(HasSubstr("latest@1\n"), HasSubstr("latest@9\n")));
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    FakeWorld killed({.kill_chance = 0.03}, seed);
    killed.run();
    ASSERT_GT(killed.kills(), 0);
    ASSERT_EQ(best_iterations(killed), best_iterations(unbroken)) << "seed " << seed;
  }
}

TEST(Controller, EveryFinishedTrialHasItsLastCheckpointWhateverFails) {
  for (std::uint64_t seed = 1; seed <= kSeeds; ++seed) {
    FakeWorld world({test_settings(R"({"max_failures": 2, "checkpoints": {"num_to_keep": 1}})"), 3,
                     seed % 2 == 0, 0.01, 0.02, 0.1},
                    seed);
    world.run();
    std::size_t listed = 0;
    for (const Trial& trial : world.state().trials()) {
      ASSERT_TRUE(trial.ended()) << "seed " << seed;
      EXPECT_LE(trial.checkpoints.size(), 2) << "seed " << seed;
      listed += trial.checkpoints.size();
      if (trial.status == TrialStatus::kError) {
        EXPECT_EQ(trial.failures, 3) << "seed " << seed;
      } else {
        ASSERT_NE(trial.resume_point(), nullptr) << "seed " << seed;
        EXPECT_EQ(trial.resume_point()->iteration, trial.history.size()) << "seed " << seed;
      }
    }
    EXPECT_EQ(world.checkpoints_on_disk(), listed) << "seed " << seed;
  }
}

// The scores of all reports, and of the checkpoints that remain, each from best to worst.
std::pair<std::vector<double>, std::vector<double>> reported_and_kept(const FakeWorld& world) {
  std::vector<double> reported;
  std::vector<double> kept;
  for (const Trial& trial : world.state().trials()) {
    for (const TrialResult& result : trial.history)
      reported.push_back(result.metrics["score"].number());
    for (const TrialCheckpoint& checkpoint : trial.checkpoints) {
      kept.push_back(trial.history[checkpoint.iteration - 1].metrics["score"].number());
    }
  }
  std::ranges::sort(reported, std::greater());
  std::ranges::sort(kept, std::greater());
  return {reported, kept};
}

TEST(Controller, TheExperimentsBestRemainWhateverTheKillsAndTheOrder) {
  const Value settings = test_settings(R"({"checkpoints": {"experiment_num_to_keep": 3}})");
  for (std::uint64_t seed = 1; seed <= kSeeds; ++seed) {
    const bool tracked = seed % 2 == 0;
    FakeWorld world({settings, 3, tracked, 0.01}, seed);
    world.run();
    auto [reported, kept] = reported_and_kept(world);
    ASSERT_EQ(world.checkpoints_on_disk(), 3) << "seed " << seed;
    // A tracked trial saves each new best of its own, but not every runner-up.
    reported.resize(tracked ? 1 : 3);
    kept.resize(reported.size());
    EXPECT_EQ(kept, reported) << "seed " << seed;
  }
}

TEST(Controller, ABudgetEvictsTheWorstAndNeverAResumePoint) {
  const Value settings =
      test_settings(R"({"checkpoints": {"max_bytes": 55000}, "max_failures": -1})");
  for (std::uint64_t seed = 1; seed <= kSeeds; ++seed) {
    FakeWorld world({settings, 2, false, 0.01, 0.01}, seed);
    world.run();
    const auto [reported, kept] = reported_and_kept(world);
    ASSERT_EQ(world.state().count(TrialStatus::kTerminated), 12) << "seed " << seed;
    ASSERT_EQ(world.checkpoints_on_disk(), 5) << "seed " << seed;
    EXPECT_EQ(kept.front(), reported.front()) << "seed " << seed;
  }
}

TEST(Controller, ASearchWhoseResumePointsExceedTheBudgetEnds) {
  FakeWorld world({test_settings(R"({"checkpoints": {"max_bytes": 25000}, "num_samples": -1})"), 2,
                   false, 0, 0.2},
                  1);
  world.run();
  EXPECT_GE(world.checkpoints_on_disk(), 3);
  EXPECT_EQ(world.state().count(TrialStatus::kPending), 0);
}

TEST(Controller, ASearchThatHasYetToStartATrialIsNotShownAsPaused) {
  const Controller controller(Ledger(),
                              {.opened = {.settings = test_settings("{}")},
                               .pool = ResourcePool(Resources(Value::Map{{"CPU", 1}}))},
                              Now());
  EXPECT_EQ(controller.waiting_reason(), "the next is about to start");
}

// One tracked trial, driven by hand.
class OneTrial : public testing::Test {
 protected:
  void SetUp() override {
    controller.start_trials({});
    controller.take_effects();
  }

  // Whether the trial is told to save after this step.
  bool step(double now, double score, double blocked_seconds = 0) {
    controller.handle(event::Reported{0, Value::Map{{"score", score}}, 0, 1, true}, {now, now});
    controller.handle(event::SavePoint{.steps = ++steps, .scored = true}, {now, now});
    const bool save = std::get<command::Reply>(controller.take_effects().commands.back()).save;
    if (save) controller.handle(event::Snapshotted{0, {steps}, blocked_seconds}, {now, now});
    return save;
  }
  void finish_write() { controller.handle(event::Written{0, text("c{}", ++writes)}, {}); }
  std::vector<std::size_t> checkpoint_iterations() const {
    std::vector<std::size_t> iterations;
    for (const auto& each : controller.state().trial(0).checkpoints)
      iterations.push_back(each.iteration);
    return iterations;
  }

  Controller controller{
      Ledger(),
      {.opened = {.settings = test_settings(R"({"scheduler": {"kind": "fifo"}})")},
       .pool = ResourcePool(Resources(Value::Map{{"CPU", 1}}))},
      Now()};
  std::size_t steps = 0;
  std::size_t writes = 0;
};

TEST_F(OneTrial, SavesOnANewBestAndOtherwiseWithinThreePercentOfItsTime) {
  EXPECT_TRUE(step(0, 0.5, 3));
  finish_write();
  EXPECT_FALSE(step(99, 0.4));
  EXPECT_TRUE(step(101, 0.5, 3));
  finish_write();
  EXPECT_TRUE(step(102, 0.6));
}

TEST_F(OneTrial, NeverWritesASnapshotThatRetentionWouldDelete) {
  for (const double score : {0.1, 0.2, 0.3, 0.4}) step(0, score);
  EXPECT_THAT(checkpoint_iterations(), ElementsAre(1, 4));
  finish_write();
  finish_write();
  EXPECT_THAT(checkpoint_iterations(), ElementsAre(4));
}

TEST_F(OneTrial, GivesUpItsSlotBeforeItsLastWriteAndIsFinishedOnlyAfter) {
  step(0, 0.5);
  EXPECT_EQ(controller.waiting_reason(), "the next needs 1 CPU, with 1 CPU of 1 CPU in use");
  controller.handle(event::WorkerEnded{0}, {});
  controller.start_trials({});
  EXPECT_EQ(controller.state().trial(0).status, TrialStatus::kSaving);
  EXPECT_EQ(controller.state().trial(1).status, TrialStatus::kRunning);
  finish_write();
  EXPECT_EQ(controller.state().trial(0).status, TrialStatus::kTerminated);
}

TEST_F(OneTrial, TheJournalKeepsOnlyWhatGcDeleted) {
  for (const double score : {0.1, 0.2, 0.3}) {
    step(0, score);
    finish_write();
  }
  const Value gc = Value::Map{{"verb", "gc"}, {"checkpoints", Value::Map{{"num_to_keep", 1}}}};
  const std::size_t before = checkpoint_iterations().size();
  EXPECT_EQ(controller.apply_command("first", gc, {}).list().size(), before);
  EXPECT_EQ(controller.state().answer_to("first")->list().size(), before - 1);
  EXPECT_EQ(controller.apply_command("second", gc, {}).list().size(), 1);
  EXPECT_TRUE(controller.state().answer_to("second")->list().empty());
}

TEST(Controller, ARescaleByHandLiftsTheCapOnRanks) {
  const Value settings = test_settings(R"({"workers": {"min": 1, "max": 4}, "num_samples": 1})");
  Controller controller(
      {},
      {.opened = {.settings = settings}, .pool = ResourcePool(Resources(Value::Map{{"CPU", 4}}))},
      {});
  controller.start_trials({});
  controller.change_pool([](ResourcePool& pool) { pool.limit_ranks(2); });
  const Trial& trial = controller.state().trial(0);
  controller.apply_command(
      "1", Value::Map{{"verb", "rescale"}, {"trial", trial.id}, {"workers", 4}}, {});
  controller.handle(event::SavePoint{.steps = 1}, {});
  controller.handle(event::Snapshotted{.pending = {.in_memory = true}}, {});
  controller.handle(event::WorkerEnded{}, {});
  controller.start_trials({});
  EXPECT_EQ(trial.workers, 4);
}

// Returns the notices of a search whose second node joins after one of its trials has finished.
std::vector<std::string> notices_of_a_late_node(int gpus) {
  const Value settings = test_settings(R"({"resources": {"GPU": 1}, "num_samples": 3})");
  ResourcePool cluster;
  cluster.mark_granted();
  cluster.add_node(1, Resources(Value::Map{{"GPU", 2}}));
  Controller controller({}, {.opened = {.settings = settings}, .pool = cluster}, {});
  controller.start_trials({});
  controller.handle(event::Reported{0, Value::Map{{"score", 1}}, 0, 1}, {});
  controller.handle(event::WorkerEnded{.returned = true}, {});
  EXPECT_TRUE(controller.state().trial(0).ended());
  controller.change_pool(
      [&](ResourcePool& pool) { pool.add_node(2, Resources(Value::Map{{"GPU", gpus}})); });
  return controller.take_effects().notices;
}

TEST(Controller, WhetherGpusAreCalledIdleDoesNotDependOnWhenANodeJoins) {
  EXPECT_THAT(notices_of_a_late_node(1), IsEmpty());
  EXPECT_THAT(notices_of_a_late_node(2), ElementsAre(HasSubstr("Only 3 trial(s)")));
}

TEST(ResourcePool, PacksFractionsOntoOneGpuAndNeverSplitsOne) {
  const auto gpus = [](double amount) {
    return Demand{Resources::demand(Value::Map{{"gpu", amount}})};
  };
  ResourcePool pool(Resources(Value::Map{{"GPU", 2}}));
  const Grant first = pool.acquire(gpus(0.6));
  EXPECT_THAT(pool.acquire(gpus(0.6)).gpus, ElementsAre(1));
  EXPECT_FALSE(pool.fits(gpus(0.6)));
  pool.release(first);
  EXPECT_THAT(pool.acquire(gpus(0.4)).gpus, ElementsAre(1));
  for (int third = 0; third < 3; ++third)
    EXPECT_THAT(pool.acquire(gpus(1.0 / 3)).gpus, ElementsAre(0));
  EXPECT_THAT(message_of(ErrorKind::kInvalid, [&] { pool.require_capacity(gpus(3)); }),
              HasSubstr("asks for 3 GPU and this machine offers 2 GPU"));
  EXPECT_THROW(gpus(1.5), Error);
}

TEST(ResourcePool, GivesEachRankItsOwnGpuIfItHasThatMany) {
  const auto halves = [](std::size_t ranks) {
    return Demand{Resources::demand(Value::Map{{"gpu", 0.5}}), ranks};
  };
  ResourcePool pool(Resources(Value::Map{{"GPU", 2}}));
  const Grant first = pool.acquire(halves(2));
  const Grant second = pool.acquire(halves(2));
  EXPECT_THAT(first.gpus, ElementsAre(0, 1));
  EXPECT_THAT(second.gpus, ElementsAre(0, 1));
  pool.release(first);
  pool.release(second);
  const Grant three = pool.acquire(halves(3));
  EXPECT_THAT(three.gpus, ElementsAre(0, 0, 1));
  pool.release(three);

  pool.acquire(halves(1));
  pool.acquire(halves(1));
  EXPECT_THAT(pool.why_not_now(halves(2)), HasSubstr("each on a GPU of its own"));

  ResourcePool cluster;
  cluster.add_node(1, Resources(Value::Map{{"GPU", 2}}));
  cluster.add_node(2, Resources(Value::Map{{"GPU", 1}}));
  const Grant spread = cluster.acquire(halves(3));
  EXPECT_THAT(spread.nodes, ElementsAre(1, 1, 2));
  EXPECT_THAT(spread.gpus, ElementsAre(0, 1, 0));
}

TEST(Facts, AnUnknownOneAsksForAnUpgrade) {
  EXPECT_THAT(
      message_of(ErrorKind::kUnsupported, [] { decode_facts(Value::Map{{"fact", "new"}}, {}); }),
      HasSubstr("Upgrade"));
}

}  // namespace
}  // namespace waypost
