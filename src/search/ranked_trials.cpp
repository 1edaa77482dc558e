#include "search/ranked_trials.h"

#include <algorithm>
#include <cmath>

#include "search/trade_off.h"

namespace waypost {

void RankedTrials::add(const Cube::Point& point) {
  Random random = random_.fork(size());
  for (const double coordinate : point) {
    const double imputed = random.unit();
    has_value_.push_back(!std::isnan(coordinate));
    coordinates_.push_back(static_cast<float>(std::isnan(coordinate) ? imputed : coordinate));
  }
  ranks_.emplace_back();
  standings_.push_back({.violation = HUGE_VAL});
}

// An output that the trial never reported is NaN.
std::vector<double> RankedTrials::last_outputs(const Observation& observation) const {
  std::vector<std::optional<double>> found(std::max<std::size_t>(goal_.output_count(), 1));
  for (std::size_t index = observation.results;
       std::ranges::count(found, std::optional<double>()) > 0 && index-- > 0;) {
    const Measurement result = observation.result(index);
    for (std::size_t i = 0; i < found.size(); ++i)
      found[i] = found[i] ? found[i] : result.values.at(i);
  }
  std::vector<double> outputs;
  outputs.reserve(found.size());
  for (const std::optional<double>& each : found) outputs.push_back(each.value_or(NAN));
  return outputs;
}

std::optional<RankedTrials::Rank> RankedTrials::rank_of(std::size_t trial,
                                                        const Observation& observation) const {
  using Status = Observation::Status;
  if (observation.status == Status::kRunning) return std::nullopt;
  const Standing& standing = standings_[trial];
  // An infinite value is no score, but unlike NaN it is not a failure.
  const auto is_nan = [](double value) { return std::isnan(value); };
  if (observation.status == Status::kFailed ||
      (!standing.has_scores() && std::ranges::any_of(last_outputs(observation), is_nan))) {
    return Rank{.stage = -HUGE_VAL, .trial = trial};
  }

  Rank rank{HUGE_VAL, -standing.violation, Score(standing.scores.front(), Mode::kMax), trial};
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
  const bool has_values = observation.status == Observation::Status::kCompleted ||
                          observation.status == Observation::Status::kCutShort;
  standings_[trial] = has_values ? Standing::of(last_outputs(observation),
                                                std::max<std::size_t>(goal_.objectives.size(), 1))
                                 : Standing{.violation = HUGE_VAL};
  rank = rank_of(trial, observation);
  if (rank) ranking_.insert(*rank);
  if (rank && rank->is_cut_short()) ++cut_short_;
}

std::vector<RankedTrials::Rank> RankedTrials::ranked_towards_front(std::size_t limit,
                                                                   Random& random) const {
  const TradeOff trade_off(standings_, random);
  std::vector<Rank> ranks(ranking_.begin(), ranking_.end());
  for (Rank& rank : ranks) {
    if (standings_[rank.trial].has_scores())
      rank.score = Score(trade_off.score(standings_[rank.trial]), Mode::kMax);
  }
  std::vector<Rank> best(std::min(limit, ranks.size()));
  std::ranges::partial_sort_copy(ranks, best, std::greater());
  const Rank worst = std::ranges::min(ranks);
  std::erase_if(best, [&](const Rank& rank) { return rank.ties(worst); });
  return best;
}

std::vector<std::size_t> RankedTrials::best(std::size_t limit, Random& random) const {
  std::vector<std::size_t> trials;
  if (seeks_front() && !ranking_.empty()) {
    // Only a few trials lie near any one place on the front.
    for (const Rank& rank : ranked_towards_front((limit + 2) / 3, random))
      trials.push_back(rank.trial);
    return trials;
  }
  for (auto rank = ranking_.rbegin(); rank != ranking_.rend() && trials.size() < limit; ++rank) {
    if (rank->ties(*ranking_.begin())) break;
    trials.push_back(rank->trial);
  }
  return trials;
}

}  // namespace waypost
