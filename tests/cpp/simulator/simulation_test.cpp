#include <atomic>
#include <cstdlib>

#include "base/threads.h"
#include "os/machine.h"
#include "simulator/fake_world.h"

namespace waypost {
namespace {

constexpr auto kSchedulers = std::to_array<std::string_view>({
    R"({"kind": "fifo"})",
    R"({"kind": "asha", "max_t": 8, "grace_period": 1, "reduction_factor": 2, "brackets": 2})",
    R"({"kind": "asha", "max_t": 8, "grace_period": 1, "reduction_factor": 2, "brackets": 1,
        "promote": true})",
    R"({"kind": "hyperband", "max_t": 8, "reduction_factor": 3})",
    R"({"kind": "median", "grace_period": 2, "min_samples_required": 2, "min_time_slice": 1,
        "hard_stop": true})",
    R"({"kind": "pbt", "synch": false})",
    R"({"kind": "pbt", "synch": true})",
    R"({"kind": "pb2", "synch": false, "hyperparam_bounds": {"quality": [0, 1]}})",
    R"({"kind": "replay", "changes": [{"iteration": 3, "config": {"quality": 0.5}}]})",
});
constexpr std::string_view kCommonOptions = R"({
    "time_attr": "training_iteration", "stop_last_trials": true, "perturbation_interval": 3,
    "burn_in_period": 0, "quantile_fraction": 0.5, "resample_probability": 0.25,
    "perturbation_factors": [1.2, 0.8],
    "hyperparam_mutations": {"quality": {"$sample": {"kind": "uniform", "lower": 0, "upper": 1}}}})";
constexpr auto kRetentions = std::to_array<std::string_view>(
    {"{}", R"({"num_to_keep": 1})",
     R"({"num_to_keep": 1, "score_attribute": "score", "score_order": "min"})",
     R"({"experiment_num_to_keep": 2})", R"({"max_bytes": 400000})"});

FakeWorld::Options scenario(std::uint64_t seed) {
  Random random = Random(seed).fork("scenario");
  const auto any_of = [&](const auto& options) {
    return parse_json(options[random.below(options.size())]);
  };
  const auto perhaps = [&](double chance) { return random.below(2) == 0 ? chance : 0; };
  Value scheduler = any_of(kSchedulers);
  const Value common = parse_json(kCommonOptions);
  for (const auto& [key, value] : common.map()) scheduler.set(key, value);
  Value settings = test_settings();
  Random sizing = random.fork("sizing");
  const bool has_ranks = sizing.below(3) == 0;
  if (has_ranks) settings.set("workers", Value::Map{{"min", 1}, {"max", 1 + sizing.below(4)}});
  if (has_ranks && sizing.below(3) != 0) scheduler.set("elastic", Value::Map{{"fairness", -1}});
  settings.set("scheduler", std::move(scheduler));
  settings.set("checkpoints", any_of(kRetentions));
  settings.set("seed", seed);
  settings.set("num_samples", 1 + random.below(7));
  settings.set("max_failures", random.below(3) == 0 ? 1 : -1);
  settings.set("exit_deadline_s", random.below(2) == 0 ? 0.2 : 25.0);
  if (random.below(4) == 0) settings.set("stop", Value::Map{{"training_iteration", 7}});
  if (!make_scheduler(Settings::parse(settings).scheduler, Random(0))->traits().clones &&
      random.fork("searcher").below(3) == 0) {
    const char* kind = random.fork("model").below(3) == 0 ? "gp" : "tpe";
    settings.set("searcher", Value::Map{{"kind", kind}, {"n_startup_trials", 2}});
  }
  if (Random automatic = random.fork("auto"); automatic.below(10) == 0) {
    Value search = Value::Map{{"kind", "auto"},
                              {"time_attr", "training_iteration"},
                              {"max_t", automatic.below(2) == 0 ? Value(8) : Value()},
                              {"n_startup_trials", 2}};
    settings.set("searcher", search);
    search.set("elastic", settings["scheduler"]["elastic"]);
    settings.set("scheduler", std::move(search));
  }
  if (Random goal = random.fork("goal"); goal.below(3) == 0) {
    const SchedulerTraits traits =
        make_scheduler(Settings::parse(settings).scheduler, Random(0))->traits();
    if ((traits.knows_constraints || settings["scheduler"]["kind"] == "fifo") &&
        goal.below(3) != 0) {
      settings.set("metric", Value::List{"score", "size"});
      settings.set("mode", Value::List{"max", "min"});
    }
    if (goal.below(2) == 0) settings.set("constraints", parse_json(R"([["size", 0.1, 0.7]])"));
  }
  const std::uint64_t losses = random.fork("losses").below(8);
  return {.settings = std::move(settings),
          .slots = random.below(2) == 0 ? 1 : static_cast<int>(2 + random.below(3)),
          .tracked = random.below(3) != 0,
          .kill_chance = perhaps(0.01),
          .crash_chance = perhaps(0.02),
          .write_failure_chance = perhaps(0.05),
          .command_chance = perhaps(0.05),
          .drain_chance = perhaps(0.01),
          .copy_chance = losses <= 1 ? 0.03 : 0,
          .damage_chance = losses == 1 || losses == 2 ? 0.01 : 0,
          .write_speed = random.below(2) == 0 ? 0.02 : 0.5};
}

// What went wrong, or nothing.
std::string simulate(std::uint64_t seed, bool prints_facts) {
  FakeWorld::Options options = scenario(seed);
  options.prints_facts = prints_facts;
  std::string difference;
  const std::optional<Error> error = error_of([&] {
    FakeWorld world(options, seed);
    world.run();
    const bool is_exact = options.slots == 1 && world.losses() == 0 &&
                          options.command_chance == 0 && options.settings["max_failures"] == -1;
    if (!is_exact) return;
    FakeWorld unbroken({.settings = options.settings, .tracked = options.tracked}, 0);
    unbroken.run();
    if (world.outcome() == unbroken.outcome()) return;
    difference = "It differs from the unbroken run.";
    if (prints_facts) difference += text("\n{}\n{}", world.outcome(), unbroken.outcome());
  });
  return error ? error->what() : difference;
}

// WAYPOST_SEEDS is "<first>-<last>", or one seed, whose facts are then printed.
TEST(Simulation, EveryPromiseHoldsForEverySeed) {
  const char* wanted = std::getenv("WAYPOST_SEEDS");
  const std::vector<std::string_view> range = split(wanted != nullptr ? wanted : "1-4000", '-');
  const std::int64_t first = parse_integer(range.front()).value_or(0);
  const std::int64_t last = parse_integer(range.back()).value_or(-1);
  ASSERT_LE(first, last) << "WAYPOST_SEEDS must look like 7 or 1-1000.";
  std::atomic<int> failures = 0;
  parallel_for(static_cast<std::size_t>(last - first + 1), allowed_cpus(), [&](std::size_t i) {
    if (failures >= 20) return;
    const std::uint64_t seed = static_cast<std::uint64_t>(first) + i;
    const std::string problem = simulate(seed, first == last);
    if (problem.empty()) return;
    ++failures;
    ADD_FAILURE() << problem << " Replay it with: make simulate SEEDS=" << seed;
  });
}

TEST(Simulation, ScenariosDoRescaleAndLoseFiles) {
  std::size_t rescales = 0;
  std::size_t losses = 0;
  for (std::uint64_t seed = 1; seed <= 100; ++seed) {
    FakeWorld world(scenario(seed), seed);
    world.run();
    for (const Trial& trial : world.state().trials()) rescales += trial.rescale_count;
    losses += world.losses();
  }
  EXPECT_GT(rescales, 10);
  EXPECT_GT(losses, 10);
}

TEST(Simulation, ASeedReplays) {
  for (std::uint64_t seed = 1; seed <= 30; ++seed) {
    FakeWorld first(scenario(seed), seed);
    FakeWorld second(scenario(seed), seed);
    first.run();
    second.run();
    EXPECT_EQ(std::pair(first.outcome(), first.kills()),
              std::pair(second.outcome(), second.kills()));
  }
}

}  // namespace
}  // namespace waypost
