#include <cmath>

#include "support/schedule_support.h"

namespace waypost {
namespace {

std::unique_ptr<Scheduler> scheduler_of_kind(const std::string& kind, Value::Map changes = {}) {
  Value description = parse_json(R"({
      "time_attr": "training_iteration", "max_t": 40, "grace_period": 1, "reduction_factor": 4,
      "brackets": 1, "stop_last_trials": true, "min_samples_required": 3, "min_time_slice": 99,
      "hard_stop": false, "perturbation_interval": 1, "burn_in_period": 0, "synch": false,
      "quantile_fraction": 0.5, "resample_probability": 0, "perturbation_factors": [1.2, 0.8]})");
  description.set("kind", kind == "promoting" ? "asha" : kind);
  description.set("promote", kind == "promoting");
  for (auto& [key, value] : changes) description.set(key, std::move(value));
  return make_scheduler({description, "score", "max"}, Random(0));
}

// Runs a trial that cannot pause, and returns the time at which it is stopped.
int stopped_at(Scheduler& scheduler, std::size_t trial, const std::function<double(int)>& score) {
  scheduler.add(trial);
  for (int time = 1; time < 40; ++time) {
    const Result result = at(trial, time, score(time));
    if (scheduler.decide(result, {}) == Decision::kStop) return time;
    record(scheduler, result);
  }
  return 40;
}

TEST(Divergence, EachStoppingSchedulerTellsItFromAnOverflowAndAWarmUp) {
  for (const std::string kind : {"asha", "promoting", "median", "hyperband"}) {
    for (const double bad : {std::nan(""), HUGE_VAL, -HUGE_VAL}) {
      SCOPED_TRACE(text("{} {}", kind, bad));
      const auto alone = [&](const std::function<double(int)>& score) {
        return stopped_at(*scheduler_of_kind(kind), 0, score);
      };
      EXPECT_EQ(alone([&](int time) { return time < 5 ? 1 : bad; }), 7);
      EXPECT_EQ(alone([&](int /*time*/) { return bad; }), kind == "median" ? 3 : 10);
      EXPECT_EQ(alone([&](int time) { return time % 3 == 0 ? 1 : bad; }), 40);
      const auto patient = scheduler_of_kind(kind, {{"grace_period", 10}});
      EXPECT_EQ(stopped_at(*patient, 0, [&](int time) { return time < 10 ? bad : 1; }), 40);
    }
  }
}

TEST(Divergence, AnInfiniteScoreIsNeverADonor) {
  const auto pbt = scheduler_of_kind("pbt", {{"hyperparam_mutations", Value::Map()}});
  record(*pbt, at(0, 1, 5));
  EXPECT_EQ(show(*pbt, at(1, 1, HUGE_VAL)), Decision::kPause);
  const SchedulerAction action = pbt->next({}).value_or(SchedulerAction());
  EXPECT_EQ(action.subject, 1);
  EXPECT_EQ(action.donor.value_or(ResultRef{.trial = 9}).trial, 0);
}

TEST(Pbt, KeepsEachKindOfRuleInItsRangeOrWarns) {
  const Value mutations = parse_json(R"({
      "net": {"momentum": {"$sample": {"kind": "uniform", "lower": 0.8, "upper": 0.99}}},
      "dropout": {"$sample": {"kind": "uniform", "lower": 0.1, "upper": 0.9, "q": 0.1}},
      "layers": {"$sample": {"kind": "randint", "lower": 1, "upper": 5}},
      "batch": {"$choice": [16, 32, 64]}})");
  for (const bool keeps : {true, false}) {
    const auto pbt =
        scheduler_of_kind("pbt", {{"hyperparam_mutations", mutations}, {"keep_in_range", keeps}});
    Value config =
        parse_json(R"({"net": {"momentum": 0.9}, "dropout": 0.8, "layers": 4, "batch": 32})");
    Random random(1);
    std::set<std::string> warned;
    std::set<double> momenta;
    for (int step = 0; step < 200; ++step) {
      Value::List redraw;
      config = pbt->explore(0, config, random, redraw);
      for (const Warning& warning : pbt->out_of_range(config)) warned.insert(warning.subject);
      momenta.insert(config["net"]["momentum"].number());
      EXPECT_TRUE(!keeps || std::abs(std::remainder(config["dropout"].number(), 0.1)) < 1e-9);
    }
    EXPECT_EQ(warned.size(), keeps ? 0 : 4);
    EXPECT_EQ(warned.contains("net/momentum"), !keeps);
    EXPECT_EQ(std::abs(*momenta.begin() - 0.8) + std::abs(*momenta.rbegin() - 0.99) < 1e-9, keeps);
  }
}

TEST(PromotingAsha, GivesUpTheWorstOfTheLeastTrainedFirst) {
  const auto asha = scheduler_of_kind("promoting");
  show(*asha, at(0, 4, 0));
  show(*asha, at(1, 1, 7));
  show(*asha, at(2, 1, 3));
  show(*asha, at(3, 4, NAN));
  show(*asha, at(4, 1, 1));
  const SchedulerContext context{.may_resume = [](std::size_t trial) { return trial != 4; }};
  EXPECT_THAT(asha->expendable(context), ElementsAre(3, 2, 1, 0));
}

}  // namespace
}  // namespace waypost
