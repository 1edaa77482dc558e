#include <cmath>

#include "support/schedule_support.h"

namespace waypost {
namespace {

using enum Decision;

const SchedulerContext& more_trials() {
  static const SchedulerContext context{.more_trials = true};
  return context;
}

std::unique_ptr<Scheduler> scheduler_of(std::string_view json) {
  Value description = parse_json(R"({
      "time_attr": "training_iteration", "stop_last_trials": true, "brackets": 1, "grace_period": 1,
      "min_samples_required": 2, "min_time_slice": 0, "hard_stop": true, "synch": false,
      "perturbation_interval": 2, "burn_in_period": 0, "quantile_fraction": 0.25,
      "resample_probability": 0, "perturbation_factors": [1.2, 0.8], "hyperparam_mutations": {}})");
  const Value own = parse_json(json);
  for (const auto& [key, value] : own.map()) description.set(key, value);
  return make_scheduler({description, "score", "max"}, Random(1));
}

// Takes every step that the scheduler offers, and describes them.
std::string steps_of(Scheduler& scheduler, const SchedulerContext& context = {}) {
  std::vector<std::string> steps;
  while (const std::optional<SchedulerAction> step = scheduler.next(context)) {
    if (step->kind == SchedulerAction::Kind::kAdvance) {
      scheduler.advance(step->subject);
    } else if (step->kind == SchedulerAction::Kind::kStop) {
      scheduler.remove(step->subject);
      steps.push_back(text("-{}", step->subject));
    } else {
      scheduler.resume(step->subject, step->donor ? ResumeKind::kAsClone : ResumeKind::kAsItWas);
      steps.push_back(
          text("+{}{}", step->subject, step->donor ? text("<{}", step->donor->trial) : ""));
    }
  }
  return join(steps, " ");
}

TEST(PromotingAsha, PromotesAPausedTrialOnceItIsAmongTheBest) {
  const auto asha =
      scheduler_of(R"({"kind": "asha", "promote": true, "max_t": 9, "reduction_factor": 3})");
  EXPECT_EQ(show(*asha, at(0, 1, 5)), kPause);
  EXPECT_EQ(show(*asha, at(1, 1, 1)), kPause);
  EXPECT_EQ(steps_of(*asha, more_trials()), "");
  EXPECT_EQ(show(*asha, at(2, 1, NAN)), kPause);
  EXPECT_EQ(steps_of(*asha, more_trials()), "+0");
  EXPECT_EQ(show(*asha, at(3, 1, 6)), kContinue);
  EXPECT_EQ(show(*asha, at(0, 2, 5)), kContinue);
  EXPECT_EQ(show(*asha, at(0, 3, 8)), kPause);
  EXPECT_EQ(show(*asha, at(3, 3, 7)), kPause);
  // No more trials will fill the rung, so its best goes to the end, and then the rest stop.
  EXPECT_EQ(steps_of(*asha), "+0");
  EXPECT_EQ(show(*asha, at(0, 9, 9)), kStop);
  EXPECT_EQ(steps_of(*asha), "-1 -2 -3");
}

TEST(HyperBand, FillsItsBracketsInOrderAndHalvesEachWhenAllHaveArrived) {
  // Three brackets: 3 trials to 9, 5 to 3, and 9 to 1.
  const auto band = scheduler_of(R"({"kind": "hyperband", "max_t": 9, "reduction_factor": 3})");
  for (std::size_t trial = 0; trial < 17; ++trial) band->add(trial);
  EXPECT_EQ(show(*band, at(2, 8, 0)), kContinue);
  EXPECT_EQ(show(*band, at(2, 9, 0)), kStop);
  for (std::size_t trial = 3; trial < 8; ++trial) {
    EXPECT_EQ(steps_of(*band, more_trials()), "");
    EXPECT_EQ(show(*band, at(trial, 2, 0)), kContinue);
    EXPECT_EQ(show(*band, at(trial, 3, trial == 7 ? NAN : static_cast<double>(trial))), kPause);
  }
  EXPECT_EQ(steps_of(*band, more_trials()), "-3 -4 -7 +5 +6");
  EXPECT_EQ(show(*band, at(5, 8, 0)), kContinue);

  band->remove(16);
  for (std::size_t trial = 8; trial < 16; ++trial)
    show(*band, at(trial, 1, -static_cast<double>(trial)));
  EXPECT_EQ(steps_of(*band, more_trials()), "-11 -12 -13 -14 -15 +8 +9 +10");
  for (std::size_t trial = 8; trial < 11; ++trial)
    show(*band, at(trial, 3, static_cast<double>(trial)));
  EXPECT_EQ(steps_of(*band, more_trials()), "-8 -9 +10");
}

TEST(HyperBand, ALastBracketThatCannotFillGoesOnWithWhatItHas) {
  const auto band = scheduler_of(R"({"kind": "hyperband", "max_t": 9, "reduction_factor": 3})");
  for (std::size_t trial = 0; trial < 5; ++trial)
    show(*band, at(trial, 3, static_cast<double>(trial)));
  EXPECT_EQ(steps_of(*band, more_trials()), "");
  EXPECT_EQ(steps_of(*band), "-3 +4");
}

TEST(MedianStopping, StopsATrialWhoseBestLosesToTheMedianOfTheMeans) {
  for (const bool hard : {true, false}) {
    const auto rule =
        scheduler_of(text(R"({{"kind": "median", "grace_period": 2, "hard_stop": {}}})", hard));
    for (const int time : {1, 2, 3, 4}) {
      record(*rule, at(0, time, time));
      record(*rule, at(1, time, 3 * time));
    }
    record(*rule, at(2, 2, 100));  // It has not got to 3, so it does not count there.
    // The means over times 2 and 3 are 2.5 and 7.5.
    EXPECT_EQ(rule->decide(at(9, 3, 5), {}), kContinue);
    EXPECT_EQ(rule->decide(at(9, 3, 4.9), {}), hard ? kStop : kPause);
    EXPECT_EQ(rule->decide(at(9, 1, -1), {}), kContinue);
    record(*rule, at(9, 1, 5));
    EXPECT_EQ(rule->decide(at(9, 3, 0), {}), kContinue);
  }
}

TEST(MedianStopping, WithTooFewOthersATrialYieldsAfterItsSlice) {
  const auto rule = scheduler_of(R"({"kind": "median", "min_time_slice": 2})");
  EXPECT_EQ(show(*rule, at(0, 2, 0), more_trials()), kContinue);
  EXPECT_EQ(rule->decide(at(0, 3, 0), {}), kContinue);
  EXPECT_EQ(show(*rule, at(0, 3, 0), more_trials()), kPause);
  EXPECT_EQ(steps_of(*rule, more_trials()), "");
  EXPECT_EQ(steps_of(*rule), "+0");
  EXPECT_EQ(show(*rule, at(0, 5, 0), more_trials()), kContinue);
}

TEST(Pbt, ABottomTrialTakesATopTrialsSavedStateAndItsClock) {
  const auto pbt = scheduler_of(R"({"kind": "pbt"})");
  EXPECT_EQ(show(*pbt, at(0, 1, 9)), kContinue);
  EXPECT_EQ(show(*pbt, at(0, 2, 9, {}, false)), kContinue);
  EXPECT_THAT(pbt->needs(0), IsEmpty());
  EXPECT_EQ(show(*pbt, at(0, 5, 3)), kContinue);
  EXPECT_EQ(show(*pbt, at(1, 2, 4)), kContinue);
  EXPECT_EQ(show(*pbt, at(1, 6, 4)), kContinue);
  EXPECT_EQ(show(*pbt, at(2, 2, NAN)), kPause);
  // The state that was chosen is still needed when its trial has moved on.
  EXPECT_EQ(show(*pbt, at(1, 8, 4)), kPause);
  EXPECT_EQ(pbt->needs(1).back().iteration, 6);
  EXPECT_EQ(steps_of(*pbt), "+2<1 +1");
  EXPECT_EQ(pbt->needs(1).size(), 1);
  EXPECT_EQ(show(*pbt, at(2, 7, 0)), kContinue);
}

TEST(Pbt, SynchronouslyNobodyGoesOnUntilAllHaveArrived) {
  const auto pbt = scheduler_of(R"({"kind": "pbt", "synch": true, "burn_in_period": 3})");
  for (std::size_t trial = 0; trial < 4; ++trial) pbt->add(trial);
  EXPECT_EQ(show(*pbt, at(0, 2, 0)), kContinue);
  for (std::size_t trial = 0; trial < 4; ++trial) {
    EXPECT_EQ(steps_of(*pbt), "");
    EXPECT_EQ(show(*pbt, at(trial, 3, static_cast<double>(trial))), kPause);
  }
  EXPECT_EQ(steps_of(*pbt), "+0<3 +1 +2 +3");
  EXPECT_EQ(show(*pbt, at(0, 4, 0)), kContinue);
  EXPECT_EQ(show(*pbt, at(0, 5, 0)), kPause);
}

TEST(Pbt, MutationsAtTheEdgeOfARangeFollowTheRule) {
  const auto pbt = scheduler_of(R"({"kind": "pbt", "hyperparam_mutations": {
      "lr": {"$sample": {"kind": "uniform", "lower": 0, "upper": 1}}, "size": [16, 32, 64],
      "net": {"width": {"$function": 0}, "act": {"$function": 0}}, "odd": [1, 2]}})");
  const Value config =
      parse_json(R"({"lr": 1.0, "size": 64, "net": {"width": 9, "act": "relu"}, "odd": 7})");
  std::map<std::string, std::set<std::string>> seen;
  Random random(0);
  for (int i = 0; i < 500; ++i) {
    Value::List redraw;
    const Value explored = pbt->explore(0, config, random, redraw);
    for (const std::string& path : leaf_paths(explored))
      seen[path].insert(to_json(*explored.find_nested(path)));
    ASSERT_EQ(to_json(redraw), R"([["net","act"]])");
  }
  EXPECT_THAT(seen["lr"], ElementsAre("0.8", "1.2"));
  EXPECT_THAT(seen["size"], ElementsAre("32", "64"));
  EXPECT_THAT(seen["net/width"], ElementsAre("10", "7"));
  EXPECT_THAT(seen["odd"], ElementsAre("1", "2"));
}

TEST(Pb2, ChoosesValuesNearThoseThatGainedMost) {
  const auto pb2 = scheduler_of(R"({"kind": "pb2", "hyperparam_bounds": {"lr": [10, 20]}})");
  Random random(0);
  std::array<double, 8> scores{};
  for (int time = 2; time <= 12; time += 2) {
    for (std::size_t trial = 0; trial < scores.size(); ++trial) {
      const double lr = 10 + 10 * random.unit();
      scores.at(trial) += 1 - std::abs(lr - 17) / 5;
      record(*pb2, at(trial, time, scores.at(trial), Value::Map{{"lr", lr}}));
    }
  }
  ASSERT_EQ(show(*pb2, at(8, 12, -100, Value::Map{{"lr", 10.0}})), kPause);
  Value::List redraw;
  EXPECT_NEAR(pb2->explore(8, Value::Map{{"lr", 10.0}}, random, redraw)["lr"].number(), 17, 1);
}

}  // namespace
}  // namespace waypost
