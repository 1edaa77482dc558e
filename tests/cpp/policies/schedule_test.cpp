#include <rapidcheck.h>

#include <cmath>

#include "schedule/asha.h"
#include "schedule/stop_rule.h"
#include "support/schedule_support.h"

namespace waypost {
namespace {

// Four trials at the first rung, with the scores 1 to 4.
AshaScheduler with_four(Mode mode, AshaOptions options = {}) {
  AshaScheduler asha(std::move(options), {.objectives = {{"score", mode}}}, Random(0));
  for (std::size_t i = 1; i <= 4; ++i) record(asha, at(i, 1, static_cast<double>(i)));
  return asha;
}

TEST(Asha, StopsStrictlyBelowTheInterpolatedCutoff) {
  EXPECT_EQ(with_four(Mode::kMax).decide(at(9, 1, 3.2), {}), Decision::kStop);
  EXPECT_EQ(with_four(Mode::kMax).decide(at(9, 1, 3.25), {}), Decision::kContinue);
  EXPECT_EQ(with_four(Mode::kMin).decide(at(9, 1, 1.8), {}), Decision::kStop);
  EXPECT_EQ(with_four(Mode::kMin).decide(at(9, 1, 1.75), {}), Decision::kContinue);
}

TEST(Asha, JudgesATrialOnceAtEachRung) {
  AshaScheduler asha = with_four(Mode::kMax);
  EXPECT_EQ(asha.decide(at(4, 2, 0), {}), Decision::kContinue);
  EXPECT_EQ(asha.decide(at(4, 4, 7), {}), Decision::kContinue);
  record(asha, at(4, 4, 7));
  EXPECT_EQ(asha.decide(at(3, 3, 6), {}), Decision::kContinue);
  EXPECT_EQ(asha.decide(at(3, 5, 6), {}), Decision::kStop);
}

TEST(Asha, StopsWhatIsNotFiniteAtARungAndIgnoresItInTheCutoff) {
  AshaScheduler asha = with_four(Mode::kMax);
  EXPECT_EQ(show(asha, at(5, 1, NAN)), Decision::kStop);
  EXPECT_EQ(show(asha, at(8, 1, INFINITY)), Decision::kStop);
  EXPECT_EQ(show(asha, at(9, 1, -INFINITY)), Decision::kStop);
  EXPECT_EQ(asha.decide(Result(6, Value::Map{{"training_iteration", 1}}), {}), Decision::kContinue);
  EXPECT_EQ(asha.decide(at(7, 1, 3.2), {}), Decision::kStop);
  EXPECT_EQ(asha.decide(at(7, 1, 3.25), {}), Decision::kContinue);
}

TEST(Asha, StopsAtMaxTUnlessToldNotTo) {
  EXPECT_EQ(with_four(Mode::kMax).decide(at(4, 100, 9), {}), Decision::kStop);
  EXPECT_EQ(with_four(Mode::kMax, {.stop_last_trials = false}).decide(at(4, 100, 9), {}),
            Decision::kContinue);
}

TEST(Asha, WeighsBracketsByTheirRungs) {
  const AshaBrackets asha({.brackets = 2}, Random(0));
  double second = 0;
  for (std::size_t trial = 0; trial < 10'000; ++trial)
    second += asha.bracket_of(trial) == 1 ? 1 : 0;
  EXPECT_NEAR(second / 10'000, 1 / (1 + std::exp(1)), 0.02);
}

TEST(RunningQuantile, MatchesSortingEveryTime) {
  EXPECT_TRUE(rc::check([](const std::vector<std::int16_t>& values) {
    const double fraction = 1 - 1.0 / *rc::gen::inRange(2, 9);
    RunningQuantile quantile(fraction);
    std::vector<double> sorted;
    for (const double value : values) {
      quantile.add(value);
      sorted.insert(std::ranges::upper_bound(sorted, value), value);
      const double position = fraction * static_cast<double>(sorted.size() - 1);
      const double low = sorted[static_cast<std::size_t>(position)];
      const double high = sorted[static_cast<std::size_t>(std::ceil(position))];
      const double expected = low + (high - low) * (position - std::floor(position));
      RC_ASSERT(std::abs(quantile.value().value_or(NAN) - expected) < 1e-6);
    }
  }));
}

TEST(StopRule, StopsWhenAnyValueReachesItsThresholdOrOnDone) {
  const StopRule rule(parse_json(R"({"loss": 2, "eval": {"acc": 0.9}})"));
  EXPECT_FALSE(rule.stops(Result(0, parse_json(R"({"loss": 1.9, "done": false})"))));
  EXPECT_TRUE(rule.stops(Result(0, parse_json(R"({"loss": 2})"))));
  EXPECT_TRUE(rule.stops(Result(0, parse_json(R"({"eval": {"acc": 0.95}})"))));
  EXPECT_TRUE(rule.stops(Result(0, parse_json(R"({"done": true})"))));
  EXPECT_THAT(rule.keys_absent_from(Result(0, parse_json(R"({"loss": 1})"))),
              ElementsAre("eval/acc"));
}

TEST(StopRule, TakesADirection) {
  const StopRule rule(parse_json(R"({"eval": {"loss": {"below": 0.2, "above": 9}}})"));
  const auto stops = [&](const Value& loss) {
    return rule.stops(Result(0, Value::Map{{"eval/loss", loss}}));
  };
  EXPECT_TRUE(stops(0.2) && stops(-1) && stops(9));
  EXPECT_FALSE(stops(0.3) || stops(std::nan("")) || stops(Value()));
  EXPECT_THAT(rule.keys_absent_from(Result(0, Value::Map{{"eval/loss", 1}})), ElementsAre());
}

TEST(StopRule, AMetricNamedBelowStillRisesToItsThreshold) {
  const StopRule rule(parse_json(R"({"share": {"below": 0.5}})"));
  EXPECT_TRUE(rule.stops(Result(0, parse_json(R"({"share": {"below": 0.6}})"))));
  EXPECT_FALSE(rule.stops(Result(0, parse_json(R"({"share": {"below": 0.4}})"))));
}

}  // namespace
}  // namespace waypost
