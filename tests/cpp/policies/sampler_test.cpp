#include "search/sampler.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "search/cube.h"
#include "search/domain.h"
#include "search/kernel_sum.h"
#include "search/parzen.h"
#include "search/sobol.h"
#include "support/sampler_support.h"

namespace waypost {
namespace {

// The share of 200 proposals, none of which is run, whose x0 is below `limit`.
double share_below(Sampler& sampler, double limit) {
  int below = 0;
  for (std::size_t i = 1000; i < 1200; ++i) below += sampler.propose(i)["x0"].number() < limit;
  return below / 200.0;
}

TEST(DomainAxis, QuantilesAreDistributedLikeDrawsAndLeadBackToThemselves) {
  for (const Value& tagged :
       {sample("uniform", -3, 5), sample("uniform", -1, 2, 0.5), sample("loguniform", 1e-8, 10),
        sample("loguniform", 0.1, 5, 0.1), sample("randint", -4, 9), sample("randint", 3, 900, 10),
        sample("lograndint", 1, 100), sample("lograndint", 4, 400, 4),
        parse_json(R"({"$sample": {"kind": "randn", "mean": 3, "sd": 2}})"),
        parse_json(R"({"$sample": {"kind": "randn", "mean": 3, "sd": 2, "q": 0.5}})")}) {
    SCOPED_TRACE(to_json(tagged));
    const Domain domain(tagged.payload());
    Random random(1);
    std::vector<double> draws(4000);
    for (double& draw : draws) draw = domain.draw(random).number();
    for (int percent = 1; percent < 100; percent += 7) {
      const double coordinate = percent / 100.0;
      const Value value = domain.at(coordinate);
      const auto share = [&](auto compare) {
        const auto holds = [&](double draw) { return compare(draw, value.number()); };
        return static_cast<double>(std::ranges::count_if(draws, holds)) / 4000;
      };
      EXPECT_LT(share(std::less()), coordinate + 0.04);
      EXPECT_GT(share(std::less_equal()), coordinate - 0.04);
      EXPECT_TRUE(domain.contains(value));
      EXPECT_NEAR(domain.at(*domain.coordinate_of(value)).number(), value.number(), 1e-9);
    }
  }
}

TEST(DomainAxis, BothEndsStayInsideExtremeBounds) {
  constexpr std::int64_t kTop = std::numeric_limits<std::int64_t>::max();
  for (const Value& tagged :
       {sample("randint", -kTop - 1, kTop), sample("randint", kTop - 3, kTop),
        sample("lograndint", 1, kTop), sample("lograndint", kTop - 3, kTop),
        sample("uniform", -1e308, 1e308), sample("loguniform", 1e-300, 1e300),
        sample("uniform", 2, 2), sample("randint", 4, 6, 5), sample("uniform", 0, 1e30, 1)}) {
    const Domain domain(tagged.payload());
    for (const double coordinate : {0.0, 0.4, 1.0}) {
      EXPECT_TRUE(domain.contains(domain.at(coordinate)))
          << to_json(tagged) << " at " << coordinate;
      EXPECT_THAT(*domain.coordinate_of(domain.at(coordinate)),
                  AllOf(testing::Ge(0), testing::Le(1)));
    }
  }
}

TEST(Cube, WalksThroughEveryConfigOfAConditionalSpaceAndFindsEachAgain) {
  const Cube cube(parse_json(kConditional));
  Random random(1);
  Cube::Point point(cube.axes().size(), 0);
  cube.canonicalize(point);
  std::vector<Value> configs;
  for (int i = 0; i < 25; ++i) {
    configs.push_back(cube.config(point, 0, random));
    EXPECT_EQ(Value::list_of(cube.locate(configs.back())), Value::list_of(point));
    cube.advance(point, random);
  }
  EXPECT_EQ(distinct(configs), 24);
  EXPECT_EQ(configs.front(), configs.back());
}

TEST(Cube, LocatesWhatItCanOfAForeignConfig) {
  Value space = unit_cube(4);
  space.set("y", parse_json(R"({"$choice": [1, {"a": 1, "b": 2}, "c", 4]})"));
  const Cube cube(space);
  const auto located = [&](const char* json) {
    return Value::list_of(cube.locate(parse_json(json)));
  };
  EXPECT_EQ(located(R"({"y": {"b": 2, "a": 1}, "x2": "text", "x1": -4, "x0": 7.5, "z": 1})"),
            Value(Value::List{1.0, 0.0, NAN, NAN, 0.375}));
  EXPECT_EQ(located(R"({"y": 4.0})"), Value(Value::List{NAN, NAN, NAN, NAN, 0.875}));
  for (const char* json : {R"({"y": "d", "x0": {"$float": "nan"}})", "[1]", "null"}) {
    EXPECT_EQ(located(json), Value(Value::List(5, NAN)));
  }
}

TEST(Cube, OnlySortedNumbersMakeAnOrderedChoice) {
  const auto ordered = [](const char* options) {
    return Cube(Value::tagged("$choice", parse_json(options))).axes().front().ordered;
  };
  EXPECT_TRUE(ordered("[16, 32, 64]"));
  EXPECT_TRUE(ordered("[1, 0.1, 0]"));
  EXPECT_FALSE(ordered("[32, 16, 64]"));
  EXPECT_FALSE(ordered(R"([1, 2, "auto"])"));
}

TEST(Sobol, UnscrambledPointsAreSciPys) {
  const SobolSequence sequence(SobolSequence::kTableAxes, Random(0));
  std::uint64_t digest = 0;
  for (std::uint32_t row = 0; row < 4096; ++row) {
    for (std::size_t axis = 0; axis < SobolSequence::kTableAxes; ++axis) {
      digest = digest * 31 + sequence.unscrambled(row ^ (row >> 1U), axis);
    }
  }
  // The same sum over qmc.Sobol(256, scramble=False, bits=32).random(4096) * 2**32.
  EXPECT_EQ(digest, 17225978303622414336U);
}

TEST(Sobol, PointsAreEvenOnEveryAxisEvenPastTheTable) {
  const SobolSequence sequence(600, Random(5));
  std::vector<std::set<int>> strips(600);
  std::set<std::pair<int, int>> squares, across_passes;
  for (std::uint64_t i = 0; i < 64; ++i) {
    const std::vector<double> point = sequence.point(i);
    const auto cell = [&](std::size_t axis, int of) { return static_cast<int>(point[axis] * of); };
    for (std::size_t axis = 0; axis < 600; ++axis) strips[axis].insert(cell(axis, 64));
    squares.emplace(cell(0, 8), cell(1, 8));
    across_passes.emplace(cell(1, 8), cell(257, 8));
  }
  EXPECT_THAT(strips, testing::Each(testing::SizeIs(64)));
  EXPECT_EQ(squares.size(), 64);
  EXPECT_GT(across_passes.size(), 16);
}

TEST(KernelSum, IsAccurateAndTheSameToTheBitWithEveryInstructionSet) {
  constexpr std::size_t kAxes = 7, kKernels = 301, kCandidates = KernelSum::kCandidates;
  Random random(1);
  const auto filled = [&](std::size_t count, double top) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(top * random.unit());
    return values;
  };
  const auto centres = filled(kKernels * kAxes, 1), costs = filled(kKernels, 300);
  const auto scales = filled(kAxes, 9), coordinates = filled(kAxes * kCandidates, 9);
  const auto caps = filled(kAxes * kCandidates, 40);
  const auto run = [&](void (*variant)(const KernelSum&)) {
    std::vector<float> least(kCandidates, 1000), sums(kCandidates, 1);
    variant({kAxes, kKernels, centres.data(), costs.data(), scales.data(), coordinates.data(),
             caps.data(), least.data(), sums.data()});
    return std::pair(least, sums);
  };
  const auto [least, sums] = run(sum_kernels_baseline);
  for (std::size_t c = 0; c < kCandidates; ++c) {
    double exact = 0;
    for (std::size_t k = 0; k < kKernels; ++k) {
      double cost = costs[k];
      for (std::size_t i = 0; i < kAxes; ++i) {
        const double gap = coordinates[i * kCandidates + c] - scales[i] * centres[k * kAxes + i];
        cost += std::min<double>(gap * gap, caps[i * kCandidates + c]);
      }
      exact += std::exp2(-cost);
    }
    EXPECT_NEAR(std::log2(sums[c]) - least[c], std::log2(exact), 1e-3);
  }
  if (!has_avx2()) GTEST_SKIP() << "This CPU has only the baseline.";
  EXPECT_EQ(run(sum_kernels_avx2), std::pair(least, sums));
}

TEST(Tpe, ClosesInOnAMinimum) {
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    const std::vector<Value> configs = search(*tpe(unit_cube(5), seed), 150, bowl);
    // Random search gets this near in one run of 100.
    EXPECT_LT(bowl(std::ranges::min(configs, {}, bowl)), 0.01);
  }
}

TEST(Tpe, GoesOnRefiningInALongSearch) {
  const std::vector<Value> configs = search(*tpe(unit_cube(2)), 2000, bowl);
  EXPECT_LT(bowl(std::ranges::min(configs, {}, bowl)), 1e-9);
  EXPECT_EQ(distinct(configs), 2000);
}

TEST(Tpe, GetsMostOfManyCategoriesRight) {
  const Value letters = parse_json(R"({"$choice": ["a", "b", "c"]})");
  Value space = Value::Map();
  for (int i = 0; i < 30; ++i) space.set(text("x{}", i), letters);
  const Loss wrong = [](const Value& config) {
    const auto is_wrong = [](const auto& member) { return member.second.string() != "b"; };
    return static_cast<double>(std::ranges::count_if(config.map(), is_wrong));
  };
  // The best of 300 random configs has about 13 wrong.
  EXPECT_LE(wrong(std::ranges::min(search(*tpe(space), 300, wrong), {}, wrong)), 5);
}

TEST(Tpe, SeesThatTwoParametersGoTogether) {
  const Value letters = parse_json(R"({"$choice": ["a", "b", "c", "d"]})");
  Value space = unit_cube(1);
  space.set("first", letters);
  space.set("second", letters);
  const auto sampler = tpe(space);
  const auto random = make_sampler({}, space, Random(2));
  for (std::size_t i = 0; i < 400; ++i) {
    const Value config = random->propose(i);
    sampler->add(config);
    sampler->observe(i, with_loss(config["first"] == config["second"] ? 0 : 1));
  }
  int alike = 0;
  for (std::size_t i = 0; i < 100; ++i) {
    const Value config = sampler->propose(i);
    alike += config["first"] == config["second"];
  }
  EXPECT_GT(alike, 90);
}

TEST(Tpe, AProposalDependsOnlyOnWhatIsKnownNow) {
  const Value space = unit_cube(3);
  const auto unbroken = tpe(space), resumed = tpe(space);
  const std::vector<Value> configs = search(*unbroken, 60, bowl);
  unbroken->observe(58, {});
  for (const Value& config : configs) resumed->add(config);
  for (std::size_t i = 60; i-- > 0;) {
    resumed->observe(i, with_loss(-bowl(configs[i]), 2));
    resumed->propose(i);
    resumed->observe(i, i == 58 ? Observation() : with_loss(bowl(configs[i])));
  }
  EXPECT_EQ(resumed->propose(60), unbroken->propose(60));
  EXPECT_NE(resumed->propose(61), unbroken->propose(60));
}

TEST(Tpe, RanksByStageThenScoreWithFailuresLast) {
  const auto low_share = [](const Loss& loss, const std::function<int(double)>& stage) {
    const auto sampler = tpe(unit_cube(1));
    for (std::size_t i = 0; i < 120; ++i) {
      const Value config = Value::Map{{"x0", static_cast<double>(i) / 120}};
      sampler->add(config);
      sampler->observe(i, with_loss(loss(config), stage(config["x0"].number())));
    }
    return share_below(*sampler, 0.5);
  };
  const Loss rising = [](const Value& config) { return config["x0"].number(); };
  const Loss fails_low = [&](const Value& config) { return rising(config) < 0.7 ? NAN : INFINITY; };
  // Up to half of the proposals are Sobol points, since trials were cut short.
  EXPECT_GT(low_share(rising, [](double) { return 1; }), 0.65);
  EXPECT_LT(low_share(rising, [](double x) { return x < 0.7 ? 1 : 2; }), 0.35);
  EXPECT_LT(low_share(fails_low, [](double x) { return x < 0.7 ? kComplete : 1; }), 0.2);
}

TEST(Tpe, KeepsAwayFromRunningTrials) {
  const auto sampler = tpe(unit_cube(1));
  for (std::size_t i = 0; i < 41; ++i) {
    const double x = static_cast<double>(i) / 40;
    sampler->add(Value::Map{{"x0", x}});
    sampler->observe(i, with_loss(std::abs(x - 0.5)));
  }
  const double before = share_below(*sampler, 0.5);
  for (int i = 0; i < 8; ++i) sampler->add(Value::Map{{"x0", 0.49 - 0.01 * i}});
  EXPECT_GT(before, 0.2);
  EXPECT_LT(share_below(*sampler, 0.5), before / 3);
}

TEST(Tpe, TriesEveryConfigOfADiscreteSpaceBeforeRepeatingOne) {
  const Loss length = [](const Value& config) {
    return static_cast<double>(to_json(config).size());
  };
  const Value overlapping =
      Value::Map{{"a", Value::tagged("$choice", Value::List{1, 1, sample("randint", 0, 9)})},
                 {"b", sample("lograndint", 1, 21)}};
  for (const auto& [space, count] : {std::pair(parse_json(kConditional), 24), {overlapping, 180}}) {
    std::vector<Value> configs = search(*tpe(space), count + 5, length);
    configs.resize(count);
    EXPECT_EQ(distinct(configs), count);
  }
}

TEST(Tpe, StaysWithSobolPointsWhileNoTrialIsBetterThanAnother) {
  const Value space = unit_cube(2);
  const auto sobol = make_sampler({.kind = "sobol"}, space, Random(1));
  for (const double loss : {1.0F, NAN, INFINITY}) {
    const auto same = [&](const Value&) { return loss; };
    EXPECT_EQ(search(*tpe(space), 40, same), search(*sobol, 40, same));
  }
}

TEST(Tpe, WorksWithNoAxesOneValueAndHundredsOfAxes) {
  const Loss changing = [count = 0](const Value&) mutable { return ++count; };
  const Value fixed = Value::Map{{"a", 1}};
  EXPECT_THAT(search(*tpe(fixed), 20, changing), testing::Each(fixed));
  const Value narrow = Value::Map{{"a", sample("uniform", 2, 2)}, {"b", sample("randint", 3, 4)}};
  EXPECT_THAT(search(*tpe(narrow), 20, changing),
              testing::Each(Value(Value::Map{{"a", 2.0}, {"b", 3}})));
  const std::vector<Value> configs = search(*tpe(unit_cube(500)), 80, bowl);
  const Value best_at_start = std::ranges::min(std::span(configs).first(10), {}, bowl);
  EXPECT_LT(bowl(configs.back()), bowl(best_at_start));
}

TEST(Tpe, RemembersGoodTrialsFromBeforeItsWindow) {
  const auto sampler = tpe(unit_cube(1));
  Random random(1);
  for (std::size_t i = 0; i < Parzen::kWindow + 500; ++i) {
    const double x = i < 100 ? random.unit() / 10 : 0.2 + 0.8 * random.unit();
    sampler->add(Value::Map{{"x0", x}});
    sampler->observe(i, with_loss(x));
  }
  EXPECT_GT(share_below(*sampler, 0.2), 0.9);
}

TEST(Tpe, RefusesAGridABadOptionAndAnUnknownTrial) {
  const auto message = [](const auto& act) { return message_of(ErrorKind::kInvalid, act); };
  EXPECT_THAT(message([] { tpe(parse_json(R"({"a": {"b": {"$grid": [1]}}})")); }),
              AllOf(HasSubstr("'a/b'"), HasSubstr("Use choice")));
  const Value negative = parse_json(R"({"kind": "tpe", "n_startup_trials": -1})");
  EXPECT_THAT(message([&] { SearcherSettings::parse(negative); }), HasSubstr("n_startup_trials"));
  EXPECT_THAT(message([] { tpe(unit_cube(1))->observe(0, {}); }), HasSubstr("no trial 0"));
}

TEST(Tpe, DoesNotTrustTrialsThatWereCutShortAsMuchAsFinishedOnes) {
  const auto share_near_best = [](std::size_t trials, int stage) {
    const auto sampler = tpe(unit_cube(1));
    for (std::size_t i = 0; i < trials; ++i) {
      const double x = (static_cast<double>(i) + 0.5) / static_cast<double>(trials);
      sampler->add(Value::Map{{"x0", x}});
      sampler->observe(i, with_loss(x, stage));
    }
    return share_below(*sampler, 0.25);
  };
  EXPECT_GT(share_near_best(40, kComplete), 0.9);
  EXPECT_NEAR(share_near_best(40, 0), 0.25, 0.03);
  EXPECT_NEAR(share_near_best(200, 0), 0.625, 0.1);
}

}  // namespace
}  // namespace waypost
