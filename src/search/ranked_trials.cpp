#include "search/ranked_trials.h"

#include <bit>
#include <cmath>

namespace waypost {
namespace {

std::uint64_t fingerprint(const Cube::Point& point) {
  std::uint64_t hash = 0;
  for (const double coordinate : point) {
    hash = Random(hash ^ std::bit_cast<std::uint64_t>(std::isnan(coordinate) ? -1.0 : coordinate))
               .bits();
  }
  return hash;
}

}  // namespace

void RankedTrials::add(const Cube::Point& point) {
  Random random = random_.fork(size());
  for (const double coordinate : point) {
    const double imputed = random.unit();
    has_value_.push_back(!std::isnan(coordinate));
    coordinates_.push_back(static_cast<float>(std::isnan(coordinate) ? imputed : coordinate));
  }
  ranks_.emplace_back();
  fingerprints_.insert(fingerprint(point));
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
  rank = rank_of(trial, observation);
  if (rank) ranking_.insert(*rank);
}

std::vector<std::size_t> RankedTrials::best(std::size_t limit) const {
  std::vector<std::size_t> trials;
  for (auto rank = ranking_.rbegin(); rank != ranking_.rend() && trials.size() < limit; ++rank) {
    if (rank->ties(*ranking_.begin())) break;
    trials.push_back(rank->trial);
  }
  return trials;
}

bool RankedTrials::contains(const Cube::Point& point) const {
  return fingerprints_.contains(fingerprint(point));
}

}  // namespace waypost
