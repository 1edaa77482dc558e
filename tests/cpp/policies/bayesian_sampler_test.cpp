#include <algorithm>

#include "support/sampler_support.h"

namespace waypost {
namespace {

std::unique_ptr<Sampler> gp(const Value& space, SearcherSettings settings = {}) {
  settings.kind = "gp";
  return make_sampler(settings, space, Random(1));
}

double least(const std::vector<Value>& configs, const Loss& loss) {
  return loss(std::ranges::min(configs, {}, loss));
}

TEST(GpSearch, ClosesInOnAMinimumSoonerThanTpe) {
  const double ours = least(search(*gp(unit_cube(4)), 35, bowl), bowl);
  EXPECT_LT(ours, 0.003);
  EXPECT_LT(ours, least(search(*tpe(unit_cube(4)), 35, bowl), bowl));
}

TEST(GpSearch, KeepsAwayFromWhereTrialsFail) {
  const auto loss = [](const Value& config) {
    return config["x0"].number() > 0.4 ? NAN : bowl(config);
  };
  const std::vector<Value> configs = search(*gp(unit_cube(2)), 30, loss);
  EXPECT_LE(std::count_if(configs.begin() + 10, configs.end(),
                          [&](const Value& config) { return std::isnan(loss(config)); }),
            4);
}

TEST(GpSearch, SpreadsTrialsThatRunTogether) {
  const auto distance = [](const Value& a, const Value& b) {
    double sum = 0;
    for (const auto& [name, value] : a.map()) sum += std::pow(value.number() - b[name].number(), 2);
    return std::sqrt(sum);
  };
  const auto sampler = gp(unit_cube(4));
  search(*sampler, 8, bowl);
  const Value first = sampler->propose(8);
  const double unaware = distance(first, sampler->propose(9));
  sampler->add(first);
  EXPECT_GT(distance(first, sampler->propose(9)), 2 * unaware);
}

TEST(GpSearch, AProposalDependsOnlyOnWhatIsKnownNow) {
  const auto unbroken = gp(unit_cube(3)), resumed = gp(unit_cube(3));
  const std::vector<Value> configs = search(*unbroken, 25, bowl);
  for (const Value& config : configs) resumed->add(config);
  for (std::size_t i = 25; i-- > 0;) resumed->observe(i, with_loss(bowl(configs[i])));
  EXPECT_EQ(resumed->propose(25), unbroken->propose(25));
}

TEST(GpSearch, TriesEveryConfigOfAConditionalSpaceBeforeRepeatingOne) {
  const Value space = parse_json(kConditional);
  const auto loss = [](const Value& config) { return static_cast<double>(to_json(config).size()); };
  const std::size_t configs = distinct(search(*tpe(space), 200, loss));
  EXPECT_EQ(distinct(search(*gp(space), configs, loss)), configs);
  EXPECT_EQ(distinct(search(*gp(Value::Map{{"x", 1}}), 10, loss)), 1);
}

TEST(GpSearch, StartsWhereAnEarlierSearchDidWellAndRecoversIfThatMisleads) {
  const auto started_from = [](double centre) {
    Random random(5);
    EarlierSearch earlier;
    for (int i = 0; i < 60; ++i) {
      const double x = random.unit(), y = random.unit();
      earlier.push_back({Value::Map{{"x0", x}, {"x1", y}, {"gone", 1}},
                         -1e6 * std::hypot(x - centre, y - centre)});
    }
    return search(*gp(unit_cube(2), {.warm_start = {earlier}}), 20, bowl);
  };
  EXPECT_LT(bowl(started_from(0.3).front()), 0.02);
  const std::vector<Value> misled = started_from(0.9);
  EXPECT_GT(bowl(misled.front()), 0.4);
  EXPECT_LT(least(misled, bowl), 0.003);
}

// Of 20 trials whose first result is the worst so far, returns how many are stopped there. The 40
// before them were trained in full.
int stopped_at_first_rung(bool early_results_predict) {
  const auto sampler =
      make_sampler({.kind = "auto", .max_t = 2, .stops_trials = true}, unit_cube(1), Random(1));
  Random random(4);
  const auto add = [&](Observation::Status status, std::vector<Measurement> curve, int trial) {
    sampler->add(Value::Map{{"x0", random.unit()}});
    sampler->observe(static_cast<std::size_t>(trial), Observation::of(status, std::move(curve)));
  };
  for (int trial = 0; trial < 40; ++trial) {
    const double early = random.unit();
    const double last = 1 + (early_results_predict ? early : random.unit());
    add(Observation::Status::kCompleted, {{{early}, 1}, {{last}, 2}}, trial);
  }
  int stopped = 0;
  for (int trial = 40; trial < 60; ++trial) {
    add(Observation::Status::kRunning, {{{0.0}, 1}}, trial);
    const Judgement judgement = sampler->judge(static_cast<std::size_t>(trial), {});
    if (judgement.stop == Judgement::Stop::kUnpromising) ++stopped;
  }
  return stopped;
}

TEST(AutoSearch, CutsAtARungOnlyIfResultsThereHavePredictedTheEnd) {
  EXPECT_EQ(stopped_at_first_rung(true), 20);
  EXPECT_LE(stopped_at_first_rung(false), 5);
}

}  // namespace
}  // namespace waypost
