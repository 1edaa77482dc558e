#include "numeric/pareto.h"

#include <algorithm>

#include "schedule/dominance_rung.h"
#include "search/front_gain.h"
#include "support/sampler_support.h"

namespace waypost {
namespace {

// Few levels, so that there are ties.
std::vector<Standing> random_standings(std::size_t count, std::size_t objectives, Random& random) {
  std::vector<Standing> standings;
  for (std::size_t i = 0; i < count; ++i) {
    std::vector<double> outputs(objectives + 1);
    for (double& each : outputs)
      each = random.below(30) == 0 ? NAN : static_cast<double>(random.below(6)) - 3;
    standings.push_back(Standing::of(outputs, objectives));
  }
  return standings;
}

std::size_t dominators(const Standing& standing, std::span<const Standing> all) {
  return static_cast<std::size_t>(
      std::ranges::count_if(all, [&](const Standing& each) { return dominates(each, standing); }));
}

TEST(Pareto, TheFrontIsWhatNothingDominates) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const std::vector<Standing> all = random_standings(random.below(25), 1 + seed % 4, random);
    std::vector<std::size_t> expected;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (all[i].has_scores() && dominators(all[i], all) == 0) expected.push_back(i);
    }
    EXPECT_THAT(non_dominated(all), testing::UnorderedElementsAreArray(expected)) << seed;
  }
}

TEST(Pareto, ARungRanksByTheDominatorsAmongItsLatestResults) {
  DominanceRung rung;
  for (int i = 0; i < 1100; ++i) rung.add({{i < 76 ? 9.0 : i % 4, 0}});
  // The first results have left the window, and a quarter of the rest has each score.
  EXPECT_TRUE(rung.is_in_top({{3, 0}}, 0));
  EXPECT_TRUE(rung.is_in_top({{2, 0}}, 0.25));
  EXPECT_FALSE(rung.is_in_top({{2, 0}}, 0.24));
  EXPECT_TRUE(rung.is_in_top({{0, 1}}, 0));
  EXPECT_FALSE(rung.is_in_top({{9, 9}, 0.1}, 0.9));
}

// Counts the cells of the unit grid above 0 that the point dominates and the front does not.
double added_cells(const std::vector<double>& point, const std::vector<Standing>& front) {
  double added = 0;
  Standing cell{std::vector(point.size(), 1.0)};
  for (std::size_t axis = 0; axis < point.size();) {
    if (std::ranges::none_of(front,
                             [&](const Standing& each) { return weakly_dominates(each, cell); }))
      ++added;
    for (axis = 0; axis < point.size() && ++cell.scores[axis] > point[axis]; ++axis)
      cell.scores[axis] = 1;
  }
  return added;
}

TEST(Pareto, TheGainOfASureResultIsTheVolumeThatItAdds) {
  const Warp warp({0, 2, 4, 6}, Warp::Shape::kForRange);
  for (std::size_t objectives = 2; objectives <= 4; ++objectives) {
    Random random(objectives);
    // These hold the ends, so that no gain depends on where the volume is counted from.
    std::vector<Standing> all;
    for (std::size_t low = 0; low < objectives; ++low) {
      all.push_back({std::vector(objectives, 6.0)});
      all.back().scores[low] = 0;
    }
    const auto draw = [&](std::uint64_t most) {
      std::vector<double> point(objectives);
      for (double& each : point) each = static_cast<double>(1 + random.below(most));
      return point;
    };
    for (int i = 0; i < 12; ++i) all.push_back({draw(5)});
    std::vector<Standing> front;
    for (const std::size_t index : non_dominated(all)) front.push_back(all[index]);
    const FrontGain gain(front, std::vector(objectives, &warp), FrontGain::Reference::kNearFront);

    const auto expected_gain = [&](const std::vector<double>& point) {
      std::vector<GaussianProcess::Estimate> estimates;
      estimates.reserve(point.size());
      for (const double each : point) estimates.push_back({warp(each), 1e-9});
      return std::exp(gain.log_expected(estimates));
    };
    const std::vector ideal(objectives, 6.0);
    const double unit = expected_gain(ideal) / added_cells(ideal, front);
    for (int i = 0; i < 30; ++i) {
      const std::vector<double> point = draw(6);
      const double cells = added_cells(point, front);
      EXPECT_NEAR(expected_gain(point) / unit, cells, 0.01 + 0.05 * cells);
    }
  }
}

TEST(Pareto, AProposalDependsOnlyOnWhatIsKnownNowWithAnyNumberOfObjectives) {
  for (const char* kind : {"tpe", "gp"}) {
    SearcherSettings settings{.kind = kind};
    settings.goal.objectives.resize(Goal::kMaxObjectives);
    settings.goal.constraints = {{"c", 0, 1}};
    const auto observation = [&](const Value& config) {
      const double x = config["x0"].number();
      Measurement result;
      for (std::size_t i = 0; i < settings.goal.output_count(); ++i) {
        result.values.emplace_back(x > 0.9  ? NAN
                                   : i == 2 ? 7
                                            : std::sin(static_cast<double>(1 + i) * x));
      }
      return Observation::of(Observation::Status::kCompleted, {result});
    };
    const auto unbroken = make_sampler(settings, unit_cube(2), Random(1));
    const auto resumed = make_sampler(settings, unit_cube(2), Random(1));
    constexpr std::size_t kTrials = 16;
    std::vector<Value> configs;
    for (std::size_t i = 0; i < kTrials; ++i) {
      unbroken->add(configs.emplace_back(unbroken->propose(i)));
      resumed->add(configs.back());
      if (i > 0) unbroken->observe(i - 1, observation(configs[i - 1]));
    }
    for (std::size_t i = kTrials - 1; i-- > 0;) resumed->observe(i, observation(configs[i]));
    EXPECT_EQ(unbroken->propose(kTrials), resumed->propose(kTrials));
    EXPECT_EQ(distinct(configs), kTrials);
  }
}

}  // namespace
}  // namespace waypost
