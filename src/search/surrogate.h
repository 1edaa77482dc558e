#pragma once

#include "numeric/gaussian_process.h"
#include "numeric/warp.h"
#include "search/learning_curves.h"
#include "search/warm_start.h"

namespace waypost {

// Keeps the outcome of the last fit, with a digest of what it was fitted to. A fit depends on
// nothing else, so a resumed search that lacks the cache gets the same.
class FitCache {
 public:
  const GaussianProcess::Hyperparameters& fit(const GaussianProcess::Data& data);

 private:
  std::optional<std::uint64_t> digest_;
  GaussianProcess::Hyperparameters hyperparameters_;
};

// A model of the score that a config reaches when it is fully trained, on the scale of a Warp. A
// sampler builds one for each decision. Its time is bounded, since it takes only so many trials.
// What it is built from must outlive it and stay unchanged.
class Surrogate {
 public:
  struct Inputs {
    const Cube& cube;
    const std::vector<LearningCurve>& curves;
    std::vector<double> rungs;  // The stages before the last.
    const WarmStart::Guide* guide = nullptr;
    Warp::Shape shape = Warp::Shape::kForBest;
    // The trials that matter most, in rising order. If there are none, those with the best scores
    // do.
    std::span<const std::size_t> front;
  };

  Surrogate(Inputs inputs, FitCache& cache);

  // Takes the running trials to end as is now expected, so that others do not start beside them.
  // Returns the values that it took for the latest of them.
  std::vector<double> assume_running_trials();

  std::vector<GaussianProcess::Estimate> predict(std::span<const Cube::Point> points) const;
  GaussianProcess::Estimate predict(const LearningCurve& curve) const;
  // Returns the best value that any trial has, or is assumed to get.
  double incumbent() const { return incumbent_; }
  const Warp& warp() const { return warp_; }
  // Returns the points of the trials with the best scores, best first.
  std::vector<Cube::Point> best_points(std::size_t limit) const;

 private:
  using Trials = std::vector<const LearningCurve*>;

  Trials trials_to_fit() const;
  Trials trials_to_model() const;
  Warp warp_of(const Trials& trials) const;
  GaussianProcess::Data data_of(const Trials& trials, const Warp& warp) const;
  GaussianProcess::Sample sample_of(const LearningCurve& curve, const Warp& warp) const;
  void add_hints(std::span<GaussianProcess::Sample> samples) const;

  Inputs inputs_;
  Trials trials_;
  GaussianProcess::Hyperparameters hyperparameters_;
  Warp warp_;
  GaussianProcess::Data data_;
  std::optional<GaussianProcess> process_;  // It is never empty after the constructor.
  double incumbent_ = -HUGE_VAL;
};

// A model of what a config costs for each unit of time. It is immutable.
class CostModel {
 public:
  CostModel(const Cube& cube, const std::vector<LearningCurve>& curves, FitCache& cache);

  // Returns the logarithms of the costs, which are all 0 until a trial has reported one.
  std::vector<double> log_rates(std::span<const Cube::Point> points) const;

 private:
  const Cube& cube_;
  std::optional<GaussianProcess> process_;
};

}  // namespace waypost
