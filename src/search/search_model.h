#pragma once

#include <deque>

#include "search/acquisition.h"
#include "search/front_gain.h"
#include "search/surrogate.h"
#include "search/trial_curves.h"

namespace waypost {

// What training a config is worth, for its cost. That is its expected improvement on the best score
// so far, or with several objectives on the front's hypervolume, times its chance to meet the
// constraints. Worths are logarithms. A sampler builds one for each decision, and what it is built
// from must outlive it and stay unchanged.
class SearchModel {
 public:
  struct Fits {
    std::vector<FitCache> outputs;
    FitCache costs;
  };

  struct Prospect {
    double chance = 0;  // That the trial becomes the best so far, or joins the front.
    double worth = 0;
  };

  enum Effort : std::uint8_t { kQuick, kThorough };

  // `rungs` are the times at which scores are modelled before the end. `warm_start` may be null.
  SearchModel(const Cube& cube, const TrialCurves& trials, const std::vector<double>& rungs,
              const WarmStart* warm_start, Fits& fits);
  SearchModel(const SearchModel&) = delete;
  SearchModel& operator=(const SearchModel&) = delete;

  void assume_running_trials();

  Prospect prospect_of(std::size_t trial) const;
  // Returns the running trial that is expected to end best, or null if none runs.
  const LearningCurve* leader() const;
  // Returns the untried points of the highest worth, best first.
  std::vector<Candidate> best_candidates(const TriedPoints& tried, Effort effort,
                                         Random& random) const;

 private:
  using Estimates = std::vector<GaussianProcess::Estimate>;  // By output.

  void measure_front(std::vector<Standing> assumed);
  Estimates as_hoped(Estimates estimates) const;
  double log_chance_of_feasibility(const Estimates& estimates) const;
  double log_gain(const Estimates& estimates) const;
  std::vector<Cube::Point> seeds(Random& random) const;

  const Cube& cube_;
  const TrialCurves& trials_;
  bool has_curves_;
  std::vector<std::size_t> front_;  // In rising order. It is empty for a plain goal.
  std::deque<WarmStart::Guide> guides_;
  std::vector<Surrogate> outputs_;
  CostModel costs_;
  std::optional<FrontGain> gain_;  // It is empty for a plain goal, and until a trial is feasible.
};

}  // namespace waypost
