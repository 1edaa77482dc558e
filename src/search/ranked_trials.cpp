#include "search/ranked_trials.h"

#include <cmath>

namespace waypost {

void RankedTrials::add(const Cube::Point& point) {
  Random random = random_.fork(size());
  for (const double coordinate : point) {
    const double imputed = random.unit();
    has_value_.push_back(!std::isnan(coordinate));
    coordinates_.push_back(static_cast<float>(std::isnan(coordinate) ? imputed : coordinate));
  }
  ranks_.emplace_back();
}

std::optional<RankedTrials::Rank> RankedTrials::rank_of(std::size_t trial,
                                                        const Observation& observation) const {
  using Status = Observation::Status;
  const Rank failure{.stage = -HUGE_VAL, .trial = trial};
  if (observation.status == Status::kRunning) return std::nullopt;
  if (observation.status == Status::kFailed) return failure;

  std::optional<double> value;
  for (std::size_t index = observation.results; !value && index-- > 0;) {
    value = observation.result(index).values.front();
  }
  if (!value || std::isnan(*value)) return failure;

  Rank rank{.stage = HUGE_VAL, .score = Score(value, Mode::kMax), .trial = trial};
  if (observation.status == Status::kCompleted) return rank;
  // Of the trials that were cut short, a later stage ranks higher, and the value breaks ties.
  const double fidelity = observation.result(observation.results - 1).fidelity;
  rank.stage = grouping_ == FidelityGrouping::kExact
                   ? fidelity
                   : std::logb(fidelity > 1e-3 ? std::min(fidelity, 1e300) : 1e-3);
  return rank;
}

void RankedTrials::observe(std::size_t trial, const Observation& observation) {
  if (trial >= size()) refuse("The sampler has no trial {}: only {} were added.", trial, size());
  std::optional<Rank>& rank = ranks_[trial];
  if (rank) ranking_.erase(*rank);
  if (rank && rank->is_cut_short()) --cut_short_;
  rank = rank_of(trial, observation);
  if (rank) ranking_.insert(*rank);
  if (rank && rank->is_cut_short()) ++cut_short_;
}

std::vector<std::size_t> RankedTrials::best(std::size_t limit) const {
  std::vector<std::size_t> trials;
  for (auto rank = ranking_.rbegin(); rank != ranking_.rend() && trials.size() < limit; ++rank) {
    if (rank->ties(*ranking_.begin())) break;
    trials.push_back(rank->trial);
  }
  return trials;
}

}  // namespace waypost
