#include "search/observations.h"

#include <bit>
#include <cmath>

namespace waypost {
namespace {

std::uint64_t fingerprint(const Cube::Point& point) {
  std::uint64_t hash = 0;
  for (const double place : point) {
    hash = Random(hash ^ std::bit_cast<std::uint64_t>(std::isnan(place) ? -1.0 : place)).bits();
  }
  return hash;
}

}  // namespace

Observations::Rank::Rank(const Outcome& outcome, std::size_t number)
    : stage(outcome.score.signed_value() ? outcome.stage : std::numeric_limits<int>::min()),
      score(outcome.score),
      trial(number) {}

void Observations::add(const Cube::Point& point) {
  Random random = random_.fork(size());
  for (const double place : point) {
    const double stand_in = random.unit();
    known_.push_back(!std::isnan(place));
    places_.push_back(static_cast<float>(std::isnan(place) ? stand_in : place));
  }
  outcomes_.emplace_back();
  fingerprints_.insert(fingerprint(point));
}

void Observations::set_outcome(std::size_t trial, const std::optional<Outcome>& outcome) {
  if (trial >= size()) refuse("The sampler has no trial {}: only {} were added.", trial, size());
  if (outcomes_[trial]) ranking_.erase(Rank(*outcomes_[trial], trial));
  outcomes_[trial] = outcome;
  if (outcome) ranking_.emplace(*outcome, trial);
}

std::vector<std::size_t> Observations::best(std::size_t limit) const {
  std::vector<std::size_t> trials;
  for (auto rank = ranking_.rbegin(); rank != ranking_.rend() && trials.size() < limit; ++rank) {
    if (rank->ties(*ranking_.begin())) break;
    trials.push_back(rank->trial);
  }
  return trials;
}

bool Observations::contains(const Cube::Point& point) const {
  return fingerprints_.contains(fingerprint(point));
}

}  // namespace waypost
