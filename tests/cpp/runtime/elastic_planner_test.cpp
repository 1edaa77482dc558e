#include "control/controller.h"
#include "simulator/fake_world.h"
#include "support/support.h"

namespace waypost {
namespace {

// One elastic trial, alone on a cluster.
class LoneElasticTrial {
 public:
  LoneElasticTrial(std::size_t nodes, std::size_t cpus_each)
      : controller_({}, {.opened = {.settings = settings()}, .pool = cluster(nodes, cpus_each)},
                    {}) {
    controller_.start_trials({});
  }

  const Trial& trial() const { return controller_.state().trial(0); }
  void handle(Event event) { controller_.handle(std::move(event), {now_, now_}); }

  // Returns the size that the planner wants once a restart has become cheap.
  std::size_t planned_size() {
    now_ += 10'000;
    controller_.start_trials({now_, now_});
    return trial().wanted_workers.value_or(0);
  }

 private:
  static Value settings() {
    return test_settings(R"({"workers": {"min": 1, "max": 64}, "num_samples": 1,
                             "scheduler": {"kind": "fifo", "elastic": {"fairness": -1}}})");
  }

  static ResourcePool cluster(std::size_t nodes, std::size_t cpus_each) {
    ResourcePool pool;
    for (std::size_t id = 0; id < nodes; ++id) {
      pool.add_node(id, Resources(Value::Map{{"CPU", cpus_each}}));
    }
    pool.settle();
    return pool;
  }

  Controller controller_;
  double now_ = 0;
};

// Returns the size for a trial whose gradients take that long to average across nodes.
std::size_t size_for_network(std::size_t cpus_each, double seconds_across_nodes) {
  LoneElasticTrial search(2, cpus_each);
  EXPECT_EQ(search.trial().workers, 2 * cpus_each);
  search.handle(event::Placed{.nodes = 2});
  search.handle(event::Tracking{});
  JobProfile profile{.batches = {4096, 4096}};
  for (const Placement placement : {Placement{1, 2}, Placement{2, 2 * cpus_each}}) {
    const double batch = 4096.0 / static_cast<double>(placement.ranks);
    const double network = placement.nodes > 1 ? seconds_across_nodes : 0.001;
    profile.timings.push_back({placement, batch, batch / 1000 + network, batch / 1000});
  }
  search.handle(event::Profiled{.profile = profile});
  return search.planned_size();
}

TEST(ElasticPlanner, ATrialStaysOnOneNodeIfCrossingCostsMoreThanItGains) {
  EXPECT_EQ(size_for_network(4, 2), 4);
  EXPECT_EQ(size_for_network(4, 0.01), 8);
}

TEST(ElasticPlanner, AFullNodeIsTriedWhateverItsSize) { EXPECT_EQ(size_for_network(23, 2), 23); }

TEST(ElasticPlanner, ATrialWithFractionsGetsNoMoreRanksThanThereAreGpus) {
  const Value settings = test_settings(R"({"workers": {"min": 1, "max": 8}, "num_samples": 1,
      "resources": {"GPU": 0.25}, "scheduler": {"kind": "fifo", "elastic": {"fairness": -1}}})");
  const ResourcePool pool(Resources(Value::Map{{"GPU", 3}}));
  Controller controller({}, {.opened = {.settings = settings}, .pool = pool}, {});
  controller.start_trials({});
  EXPECT_EQ(controller.state().trial(0).workers, 3);
}

// The planner divides by both the slots and the ranks, and a journal may have been edited.
TEST(ElasticPlanner, SettingsThatLeaveNothingToShareOutAreRefusedWhereverTheyComeFrom) {
  const auto refusal = [](std::string_view key, Value value) {
    Value settings = test_settings(R"({"workers": {"min": 1, "max": 2},
        "scheduler": {"kind": "fifo", "elastic": {"fairness": -1}}})");
    settings.set(key, std::move(value));
    return message_of(ErrorKind::kInvalid, [&] { Settings::parse(settings); });
  };
  EXPECT_THAT(refusal("resources", {}), HasSubstr("the same resources"));
  EXPECT_THAT(refusal("workers", {}), HasSubstr("with_workers"));
  EXPECT_THAT(refusal("workers", Value::Map{{"min", 0}, {"max", 2}}), HasSubstr("from 0 to 2"));
  EXPECT_THAT(refusal("workers", Value::Map{{"min", 3}, {"max", 2}}), HasSubstr("from 3 to 2"));
}

// Three trials of four ranks begin on two nodes of six, so the third has two ranks on each.
TEST(ElasticPlanner, ASplitTrialShrinksToWhatOneNodeReallyHasRoomFor) {
  const Value settings = test_settings(R"({"workers": {"min": 1, "max": 4}, "num_samples": 3,
      "scheduler": {"kind": "fifo", "elastic": {"fairness": -1}}})");
  ResourcePool pool;
  for (const std::size_t id : {0U, 1U}) pool.add_node(id, Resources(Value::Map{{"CPU", 6}}));
  pool.settle();
  Controller controller({}, {.opened = {.settings = settings}, .pool = pool}, {});
  controller.start_trials({});
  ASSERT_EQ(controller.state().trial(2).workers, 4);
  const JobProfile profile{.batches = {4096, 4096},
                           .timings = {{{1, 2}, 2048, 2.01, 2}, {{2, 4}, 1024, 9, 1}}};
  controller.handle(event::Placed{.trial = 2, .nodes = 2}, {});
  controller.handle(event::Tracking{2}, {});
  controller.handle(event::Profiled{2, profile}, {});
  controller.start_trials({10'000, 10'000});
  EXPECT_EQ(controller.state().trial(2).wanted_workers, 2);
}

TEST(ElasticPlanner, ATrialThatIsSplitIsJudgedOnTheNodesThatItHas) {
  TrialSpeeds speeds;
  const LoneElasticTrial search(1, 4);
  const JobProfile profile{.batches = {4096, 4096},
                           .timings = {{{1, 2}, 2048, 2.01, 2}, {{2, 4}, 1024, 5, 1}}};
  speeds.on_started(search.trial(), 0);
  speeds.observe(search.trial(), event::Profiled{.profile = profile}, 1);
  speeds.refit_some(1);
  const auto goodput_at_four = [&] {
    return speeds.goodput_of(search.trial(), {.current = 4, .ranks_per_node = 4})(4);
  };
  EXPECT_NEAR(goodput_at_four(), 4096 / 1.01, 200);
  speeds.observe(search.trial(), event::Placed{.nodes = 2}, 2);
  EXPECT_NEAR(goodput_at_four(), 4096 / 5.0, 50);
}

TEST(ElasticPlanner, TheTimesOfWholeIterationsShowTheCostOfCrossingToo) {
  LoneElasticTrial search(2, 4);
  TrialSpeeds speeds;
  Trial trial = search.trial();
  ++trial.iteration;
  for (const Timing& each :
       {Timing{{1, 1}, 0, 8}, {{1, 2}, 0, 4.1}, {{1, 4}, 0, 2.1}, {{2, 8}, 0, 7}}) {
    trial.workers = each.placement.ranks;
    speeds.on_started(trial, 0);
    speeds.observe(trial, event::Placed{.nodes = each.placement.nodes}, 0);
    speeds.observe(trial, event::Reported{.seconds = each.seconds}, 0);
  }
  speeds.refit_some(1);
  const auto goodput = speeds.goodput_of(trial, {.ranks_per_node = 4});
  EXPECT_NEAR(goodput(4) / goodput(1), 8 / 2.1, 0.4);
  EXPECT_LT(goodput(5), goodput(2));
}

}  // namespace
}  // namespace waypost
