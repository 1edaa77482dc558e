#include "elastic/goodput.h"

#include "base/random.h"
#include "elastic/allocation.h"
#include "support/support.h"

namespace waypost {
namespace {

using testing::ElementsAre;

constexpr ThroughputModel kModel{{0.1, 0.01}, {0.2, 0.02}, {0.05, 0.005}, 2};
constexpr GradientNoise kNoise{1, 3};

TEST(Goodput, MatchesTheWorkedTable) {
  struct Row {
    Placement placement;
    std::size_t extra_passes = 0;
    double seconds = 0, throughput = 0, efficiency = 0, goodput = 0;
  };
  const Goodput goodput(kModel, kNoise, {32, 32});
  for (const Row& row :
       {Row{{1, 1}, 0, 0.42, 76.190, 1, 76.190}, Row{{1, 4}, 0, 0.42426, 301.699, 0.57143, 172.399},
        Row{{2, 4}, 0, 0.48374, 264.607, 0.57143, 151.204},
        Row{{2, 4}, 1, 0.90374, 283.269, 0.36364, 103.007}}) {
    const Batching batching{32, row.extra_passes};
    EXPECT_NEAR(kModel.step_seconds(row.placement, 32, row.extra_passes), row.seconds, 1e-5);
    EXPECT_NEAR(goodput.throughput(row.placement, batching), row.throughput, 1e-3);
    EXPECT_NEAR(goodput.efficiency(row.placement.ranks * 32 * (row.extra_passes + 1)),
                row.efficiency, 1e-5);
    EXPECT_NEAR(goodput.at(row.placement, batching), row.goodput, 1e-3);
  }
}

TEST(Goodput, ChoosesABatchNearTheBestThatItsBoundsAllow) {
  const Goodput goodput(kModel, {1, 300},
                        {.initial_total = 32,
                         .max_total = 4096,
                         .min_local = 8,
                         .max_local = 64,
                         .accumulates = true});
  for (const std::size_t ranks : {1, 2, 5, 16}) {
    double best = 0;
    for (std::size_t local = 8; local <= 64; ++local) {
      for (std::size_t passes = 1; local * passes * ranks <= 4096; ++passes) {
        best = std::max(best, goodput.at({1, ranks}, {local, passes - 1}));
      }
    }
    EXPECT_NEAR(goodput.best({1, ranks}) / best, 0.98, 0.021) << ranks;
  }
  EXPECT_EQ(Goodput(kModel, kNoise, {32, 4096}).best_batching({1, 1}), (Batching{32, 0}));
  EXPECT_EQ(Goodput(kModel, kNoise, {32, 32}).best_batching({1, 3}), (Batching{11, 0}));
  EXPECT_EQ(goodput.best({1, 0}), 0);
}

TEST(Goodput, SwitchesOnlyForAClearGain) {
  const Goodput goodput(kModel, {1, 300}, {32, 4096});
  const Batching best = goodput.best_batching({1, 4});
  EXPECT_EQ(goodput.next_batching({1, 4}, {best.local - 5, 0}).local, best.local - 5);
  EXPECT_EQ(goodput.next_batching({1, 4}, {8, 0}), best);
}

Timing timing_of(Placement placement, double local) {
  return {placement, local, kModel.step_seconds(placement, local, 0),
          kModel.compute_seconds(local)};
}

TEST(Throughput, AFitPredictsSizesThatItHasNotSeen) {
  const std::vector timings{timing_of({1, 1}, 32), timing_of({1, 2}, 8),  timing_of({1, 4}, 4),
                            timing_of({2, 4}, 16), timing_of({2, 8}, 64), timing_of({2, 8}, 4)};
  const ThroughputModel fitted = ThroughputModel::fit(timings, TotalBatch::kMayGrow);
  for (const Timing& unseen : {timing_of({1, 8}, 16), timing_of({4, 16}, 32)}) {
    EXPECT_NEAR(fitted.step_seconds(unseen.placement, unseen.local_batch, 0) / unseen.seconds, 1,
                0.05);
  }
}

TEST(Throughput, WhatIsUnseenIsTakenToBeCheap) {
  const std::vector alone{timing_of({1, 1}, 32)};
  const ThroughputModel growing = ThroughputModel::fit(alone, TotalBatch::kMayGrow);
  EXPECT_DOUBLE_EQ(growing.compute.base, 0.21);
  EXPECT_NEAR(growing.step_seconds({2, 64}, 32, 0), 0.42, 1e-4);
  EXPECT_NEAR(ThroughputModel::fit(alone, TotalBatch::kFixed).step_seconds({1, 4}, 8, 0), 0.105,
              1e-4);
  const ThroughputModel pair =
      ThroughputModel::fit(std::vector{alone[0], timing_of({1, 2}, 32)}, TotalBatch::kMayGrow);
  EXPECT_EQ(pair.within_node.slope, ThroughputModel::kFloor);
  EXPECT_DOUBLE_EQ(pair.across_nodes.base, 1.1 * pair.within_node.base);
}

TEST(GradientNoise, IsEstimatedFromNormsAndForgetsPairs) {
  NoiseEstimate estimate;
  EXPECT_EQ(estimate.noise().gain(8), 1);
  estimate.update(100, 60, 1, 1);
  EXPECT_DOUBLE_EQ(estimate.noise().variance, 80);
  // With a signal of 2, four gradients of variance 12 in a step of twice the initial batch.
  estimate.update(14, 5, 4, 2);
  estimate.update(NAN, 1, 4, 2);
  const GradientNoise noise = NoiseEstimate(estimate.to_value()).noise();
  EXPECT_NEAR(noise.signal, 2, 1e-9);
  EXPECT_NEAR(noise.variance, 6, 1e-9);
}

TEST(GradientNoise, ScalesTheLearningRateByEachRule) {
  std::vector<double> factors;
  for (const char* rule : {"adascale", "adamscale", "linear", "sqrt", "legw", "none"}) {
    factors.push_back(learning_rate_factor(rule, 16, 4, 4));
  }
  EXPECT_THAT(factors, ElementsAre(4, 2, 16, 4, 1, 1));
}

Claimant scaling_by(double power, std::size_t current = 0, double kept = 1) {
  return {.most = 64,
          .current = current,
          .restart_factor = kept,
          .goodput = [power](std::size_t ranks) { return std::pow(ranks, power); }};
}

TEST(Allocation, IsFairerForALowerPower) {
  const std::vector jobs{scaling_by(1), scaling_by(0.3)};
  EXPECT_THAT(allocate(jobs, 8, 1), ElementsAre(7, 1));
  EXPECT_THAT(allocate(jobs, 8, -1), ElementsAre(5, 3));
  EXPECT_THAT(allocate(jobs, 8, -10), ElementsAre(4, 4));
  EXPECT_THAT(allocate(std::vector{scaling_by(0), scaling_by(-1)}, 8, -1), ElementsAre(1, 1));
}

TEST(Allocation, ARestartMustPayForItself) {
  EXPECT_DOUBLE_EQ(restart_factor(90, 1, 30), 0.5);
  EXPECT_THAT(allocate(std::vector{scaling_by(1, 3, 0.5)}, 4, -1), ElementsAre(3));
  EXPECT_THAT(allocate(std::vector{scaling_by(1, 3, 0.9)}, 4, -1), ElementsAre(4));
}

TEST(Allocation, NoneOvertakesOneThatWaits) {
  std::vector jobs(3, scaling_by(1));
  jobs[1].least = 4;
  EXPECT_THAT(allocate(jobs, 4, -1), ElementsAre(1, 0, 0));
}

TEST(Allocation, EqualsAnExhaustiveSearch) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const std::size_t slots = 6 + random.below(3);
    std::vector<Claimant> jobs;
    for (int i = 0; i < 3; ++i) {
      jobs.push_back(scaling_by(random.unit(), random.below(4), 0.1 + 0.9 * random.unit()));
      jobs.back().least = 1 + random.below(2);
    }
    // The geometric mean is the same whatever each speed is measured against.
    const auto worth = [&](const std::vector<std::size_t>& ranks) {
      double product = ranks[0] + ranks[1] + ranks[2] <= slots ? 1 : 0;
      for (std::size_t i = 0; i < 3; ++i) {
        const bool rescales = jobs[i].current != 0 && jobs[i].current != ranks[i];
        product *= ranks[i] < jobs[i].least
                       ? 0
                       : jobs[i].goodput(ranks[i]) * (rescales ? jobs[i].restart_factor : 1);
      }
      return product;
    };
    double best = 0;
    for (std::size_t n = 0; n < 512; ++n) best = std::max(best, worth({n % 8, n / 8 % 8, n / 64}));
    EXPECT_NEAR(worth(allocate(jobs, slots, 0)) / best, 1, 0.01) << seed;
  }
}

}  // namespace
}  // namespace waypost
