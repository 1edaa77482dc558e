#pragma once

#include "search/acquisition.h"
#include "search/surrogate.h"

namespace waypost {

// What training a config is worth: its expected improvement on the best score so far, for its cost.
// Worths are logarithms. A sampler builds one for each decision, and what it is built from must
// outlive it and stay unchanged.
class SearchModel {
 public:
  struct Fits {
    FitCache scores;
    FitCache costs;
  };

  struct Prospect {
    double chance = 0;  // That the trial becomes the best so far.
    double worth = 0;
  };

  enum Effort : std::uint8_t { kQuick, kThorough };

  // `rungs` are the times at which scores are modelled before the end. `warm_start` may be null.
  SearchModel(const Cube& cube, const std::vector<LearningCurve>& curves, std::vector<double> rungs,
              const WarmStart* warm_start, Fits& fits);
  SearchModel(const SearchModel&) = delete;
  SearchModel& operator=(const SearchModel&) = delete;

  void assume_running_trials() { scores_.assume_running_trials(); }

  Prospect prospect_of(const LearningCurve& curve) const;
  // Returns the running trial that is expected to end best, or null if none runs.
  const LearningCurve* leader() const;
  // Returns the untried points of the highest worth, best first.
  std::vector<Candidate> best_candidates(const TriedPoints& tried, Effort effort,
                                         Random& random) const;

 private:
  Prospect prospect_of(GaussianProcess::Estimate estimate, double log_cost) const;

  const Cube& cube_;
  const std::vector<LearningCurve>& curves_;
  bool has_curves_;
  std::optional<WarmStart::Guide> guide_;
  Surrogate scores_;
  CostModel costs_;
};

}  // namespace waypost
