#include "analysis/noise.h"

#include "numeric/statistics.h"

namespace waypost {
namespace {

// The median of a standard normal's absolute value.
constexpr double kMedianDeviations = 0.6745;

// Poor configs are often the noisier, so only those of the better half count.
double noise_of_repeats(const ParameterTable& table, std::span<const Outcome* const> best) {
  constexpr std::size_t kLeastPairs = 3;
  std::map<std::vector<double>, std::vector<const Outcome*>> by_place;
  for (const Outcome* each : best)
    by_place[table.sample_at(table.point(each->trial)).place].push_back(each);
  double squares = 0;
  std::size_t pairs = 0;
  for (const auto& [place, repeats] : by_place) {
    if (repeats.front()->scores.back() < best[best.size() / 2]->scores.back()) continue;
    std::vector<double> scores;
    for (const Outcome* each : repeats) scores.push_back(each->scores.back());
    if (scores.front() == scores.back()) scores.assign(scores.size(), 0);
    squares += variance_of(scores) * static_cast<double>(scores.size());
    pairs += scores.size() - 1;
  }
  return pairs >= kLeastPairs ? std::sqrt(squares / static_cast<double>(pairs)) : NAN;
}

// Second differences leave out the trend. A curve that does not turn back and forth has no noise.
double jitter_of(const Outcome& outcome) {
  constexpr std::size_t kLeastResults = 6;
  constexpr std::size_t kMostResults = 16;
  const std::size_t size = outcome.scores.size();
  if (size < kLeastResults) return NAN;
  const auto tail =
      std::span(outcome.scores).last(std::clamp(size / 2, kLeastResults, kMostResults));
  std::vector<double> bends;
  std::size_t turns = 0;
  for (std::size_t i = 2; i < tail.size(); ++i) {
    const double earlier = tail[i - 1] - tail[i - 2];
    const double later = tail[i] - tail[i - 1];
    if (std::isnan(earlier + later)) continue;
    bends.push_back(std::abs(later - earlier));
    if (earlier * later < 0) ++turns;
  }
  return turns >= 2 ? median_of(bends) / kMedianDeviations / std::sqrt(6) : 0;
}

double noise_of_curves(std::span<const Outcome* const> best) {
  constexpr std::size_t kCurves = 5;
  std::vector<double> jitters;
  for (const Outcome* each : best.first(std::min(best.size(), kCurves))) {
    if (const double jitter = jitter_of(*each); !std::isnan(jitter)) jitters.push_back(jitter);
  }
  return jitters.empty() ? 0 : median_of(jitters);
}

// A little of what a model calls noise is only a shape that it cannot follow.
double noise_of_model(const MetricAnalysis& analysis) {
  constexpr std::size_t kLeastWhole = 30;
  constexpr double kLeastShare = 0.12;
  const Importances& found = analysis.importances;
  if (!analysis.models || found.trials - found.estimated < kLeastWhole) return 0;
  const double share = std::min(analysis.models->noise(), std::sqrt(1 - found.explained));
  return share >= kLeastShare ? share * analysis.finals.unit : 0;
}

}  // namespace

Noise noise_of(const ParameterTable& table, const MetricAnalysis& analysis,
               std::span<const Outcome* const> best) {
  if (const double repeats = noise_of_repeats(table, best); !std::isnan(repeats)) {
    return {repeats, "between runs of one config"};
  }
  if (const double curves = noise_of_curves(best); curves > 0)
    return {curves, "from one report to the next"};
  return {noise_of_model(analysis), "in ways that the parameters do not explain"};
}

}  // namespace waypost
