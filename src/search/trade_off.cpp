#include "search/trade_off.h"

#include <algorithm>
#include <cmath>

#include "numeric/knob.h"

namespace waypost {

TradeOff::TradeOff(std::span<const Standing> standings, Random& random) {
  const std::vector<std::size_t> front = non_dominated(standings);
  if (front.empty()) return;
  const std::size_t objectives = standings[front.front()].scores.size();
  std::vector<double> ideal;
  for (std::size_t i = 0; i < objectives; ++i) {
    std::vector<double> scores;
    for (const Standing& each : standings) {
      if (each.has_scores()) scores.push_back(each.scores[i]);
    }
    const auto score_of = [&](std::size_t trial) { return standings[trial].scores[i]; };
    const auto [worst, best] = std::ranges::minmax(front, {}, score_of);
    std::ranges::nth_element(scores, scores.begin() + std::ssize(scores) / 2);
    const double to_median = std::abs(score_of(best) - scores[scores.size() / 2]);
    units_.push_back(
        std::max({score_of(best) - score_of(worst), KNOB(median, 0.3) * to_median, 1e-300}));
    ideal.push_back(score_of(best));
  }
  if (random.unit() < KNOB(directions, 0.5)) {
    target_ = ideal;
    for (std::size_t i = 0; i < objectives; ++i) {
      target_[i] += KNOB(utopia, 0.05) * units_[i];
      units_[i] *= std::pow(-std::log(1 - random.unit()) + 1e-6, KNOB(power, 1));
    }
    return;
  }
  double widest = -1;
  for (int draw = 0; draw < KNOB(draws, 3); ++draw) {
    const std::size_t chosen = front[random.below(front.size())];
    double nearest = HUGE_VAL;
    for (const std::size_t other : front) {
      double distance = 0;
      for (std::size_t i = 0; i < objectives; ++i)
        distance += std::abs(standings[other].scores[i] - standings[chosen].scores[i]) / units_[i];
      if (other != chosen) nearest = std::min(nearest, distance);
    }
    if (nearest <= widest) continue;
    widest = nearest;
    target_ = standings[chosen].scores;
  }
}

double TradeOff::score(const Standing& standing) const {
  double least = HUGE_VAL;
  double sum = 0;
  for (std::size_t i = 0; i < units_.size(); ++i) {
    const double lead = (standing.scores[i] - target_[i]) / units_[i];
    least = std::min(least, lead);
    sum += lead;
  }
  static const double share = 0.05;
  return least + share * sum;
}

}  // namespace waypost
