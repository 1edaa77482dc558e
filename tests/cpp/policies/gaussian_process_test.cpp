#include "numeric/gaussian_process.h"

#include <cmath>

#include "numeric/warp.h"
#include "search/acquisition.h"
#include "support/support.h"

namespace waypost {
namespace {

using Sample = GaussianProcess::Sample;

GaussianProcess fitted(const GaussianProcess::Data& data) {
  return {data, GaussianProcess::fit(data)};
}

GaussianProcess::Estimate estimate_of(const GaussianProcess& process, const Sample& query) {
  return process.predict({&query, 1}).front();
}

TEST(GaussianProcess, FindsWhichAxisMattersAndIsUnsureFarFromTheData) {
  Random random(1);
  GaussianProcess::Data data{.is_ordered = {true, true}};
  for (int i = 0; i < 40; ++i) {
    const double x = random.unit() / 2;
    data.samples.push_back({{x, random.unit()}, {std::sin(12 * x)}});
  }
  const GaussianProcess::Hyperparameters hyperparameters = GaussianProcess::fit(data);
  EXPECT_GT(hyperparameters[1], hyperparameters[0] + 1.5);
  const GaussianProcess process(data, hyperparameters);
  const GaussianProcess::Estimate near = estimate_of(process, {{0.3, 0.9}});
  EXPECT_NEAR(near.mean, std::sin(3.6), 0.02);
  EXPECT_GT(estimate_of(process, {{1, 0.9}}).deviation, 10 * near.deviation);
}

TEST(GaussianProcess, FitsTheNoise) {
  for (const double noise : {0.05, 0.5}) {
    Random random(2);
    GaussianProcess::Data data{.is_ordered = {true}};
    for (int i = 0; i < 80; ++i) {
      const double x = random.unit();
      data.samples.push_back({{x}, {std::sin(4 * x) + noise * random.normal()}});
    }
    EXPECT_NEAR(estimate_of(fitted(data), {{0.5}}).deviation, noise, noise / 3);
  }
}

TEST(GaussianProcess, TakesNoCategoryForANeighbourOfAnother) {
  const GaussianProcess process =
      fitted({.is_ordered = {false}, .samples = {{{0.1}, {1}}, {{0.9}, {-1}}}});
  EXPECT_EQ(estimate_of(process, {{0.11}}).mean, estimate_of(process, {{0.89}}).mean);
  EXPECT_GT(estimate_of(process, {{0.1}}).mean, 0.9);
}

TEST(GaussianProcess, TrustsAnEarlyValueOnlyIfSuchValuesHavePredictedTheLast) {
  const auto deviation_given_early = [](bool predicts) {
    Random random(3);
    GaussianProcess::Data data{.is_ordered = {true}, .stages = 2};
    for (int i = 0; i < 60; ++i) {
      const double early = random.normal();
      data.samples.push_back({{random.unit()}, {early, predicts ? early + 1 : random.normal()}});
    }
    return estimate_of(fitted(data), {{0.5}, {-1}}).deviation;
  };
  EXPECT_LT(deviation_given_early(true), 0.2);
  EXPECT_GT(deviation_given_early(false), 0.8);
}

TEST(Warp, KeepsTheOrderAtAnyScaleAndPutsFailuresLast) {
  const std::vector<double> scores = {-1.7e308, -1e9, -3, -2.5, -2.4, -2.39};
  for (const double scale : {1.0, 1e-200}) {
    std::vector<double> scaled = scores;
    for (double& score : scaled) score *= scale;
    const Warp warp(scaled);
    double previous = warp(NAN);
    for (const double score : scaled) EXPECT_LT(std::exchange(previous, warp(score)), warp(score));
    EXPECT_GT(warp(scaled[5]) - warp(scaled[2]), 0.5);
  }
  const Warp flat({4, 4, 4});
  EXPECT_NEAR(flat(4), 0, 1e-12);
  EXPECT_LT(flat(NAN), -0.5);
}

TEST(ExpectedImprovement, MatchesItsFormulaAndGoesOnFallingWhereThatUnderflows) {
  EXPECT_NEAR(std::exp(log_expected_improvement({0, 2}, 0)), 0.797885, 1e-6);
  EXPECT_NEAR(std::exp(log_expected_improvement({1, 1}, 0)), 1.083315, 1e-6);
  EXPECT_NEAR(log_expected_improvement({-5.9999, 1}, 0), log_expected_improvement({-6, 1}, 0),
              0.01);
  EXPECT_LT(log_expected_improvement({-101, 1}, 0), log_expected_improvement({-100, 1}, 0));
}

}  // namespace
}  // namespace waypost
