#include "search/search_model.h"

namespace waypost {
namespace {

// This file's constants were chosen on the tuning halves of the benchmarks' tasks.

// The search for a candidate starts near this many of the best trials.
constexpr std::size_t kSeedTrials = 5;
constexpr int kRounds = 12;
constexpr int kRoundsWithCurves = 3;
// A trial that can be stopped early loses little if it fails, so bolder ones are worth trying.
constexpr double kOptimismWithCurves = 1.5;

}  // namespace

SearchModel::SearchModel(const Cube& cube, const std::vector<LearningCurve>& curves,
                         std::vector<double> rungs, const WarmStart* warm_start, Fits& fits)
    : cube_(cube),
      curves_(curves),
      has_curves_(!rungs.empty()),
      guide_(warm_start != nullptr ? std::optional(warm_start->guide_for(curves)) : std::nullopt),
      scores_({cube, curves, std::move(rungs), guide_ ? &*guide_ : nullptr}, fits.scores),
      costs_(cube, curves, fits.costs) {}

SearchModel::Prospect SearchModel::prospect_of(GaussianProcess::Estimate estimate,
                                               double log_cost) const {
  if (has_curves_) estimate.deviation *= kOptimismWithCurves;
  return {chance_of_improvement(estimate, scores_.incumbent()),
          log_expected_improvement(estimate, scores_.incumbent()) - log_cost};
}

SearchModel::Prospect SearchModel::prospect_of(const LearningCurve& curve) const {
  return prospect_of(scores_.predict(curve), costs_.log_rates({&curve.point, 1}).front());
}

const LearningCurve* SearchModel::leader() const {
  const LearningCurve* leader = nullptr;
  double highest = -HUGE_VAL;
  for (const LearningCurve& curve : curves_) {
    if (!curve.is_running()) continue;
    if (is_best(curve, curves_)) return &curve;
    const double expected = scores_.predict(curve).mean;
    if (leader != nullptr && expected <= highest) continue;
    leader = &curve;
    highest = expected;
  }
  return leader;
}

std::vector<Candidate> SearchModel::best_candidates(const TriedPoints& tried, Effort effort,
                                                    Random& random) const {
  const auto worth_of = [this](std::span<const Cube::Point> points) {
    const std::vector<GaussianProcess::Estimate> estimates = scores_.predict(points);
    std::vector<double> worths = costs_.log_rates(points);
    for (std::size_t i = 0; i < worths.size(); ++i) {
      worths[i] = prospect_of(estimates[i], worths[i]).worth;
    }
    return worths;
  };
  const int thorough = has_curves_ ? kRoundsWithCurves : kRounds;
  return maximize_acquisition(worth_of, cube_, tried, scores_.best_points(kSeedTrials),
                              effort == kThorough ? thorough : 1, random);
}

}  // namespace waypost
