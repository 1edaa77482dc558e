#include "analysis/outcomes.h"

#include "numeric/statistics.h"
#include "state/result_view.h"
#include "state/stop_reason.h"

namespace waypost {
namespace {

using Sample = GaussianProcess::Sample;

// A score counts as no further below the best than this many times the typical one is.
constexpr double kWidestGap = 12;
constexpr double kManyOutliers = 0.3;
constexpr std::size_t kSpreadTrials = 12;
constexpr std::size_t kMaxStages = 5;
constexpr std::size_t kMaxModelledCurves = 200;
constexpr std::size_t kMaxFittedCurves = 96;

// A search that learns soon has mostly good trials, so this picks some that lie far apart. It
// returns a score that a third of those exceed, since many corners of a space may blow up.
double score_across_space(const std::vector<const Sample*>& samples, std::size_t stage) {
  std::vector<double> distances(samples.size(), HUGE_VAL);
  std::vector<double> scores;
  while (scores.size() < std::min(kSpreadTrials, samples.size())) {
    const auto farthest = std::ranges::max_element(distances);
    // The rest only repeat those so far.
    if (*farthest < 0.01) break;
    const Sample& chosen = *samples[static_cast<std::size_t>(farthest - distances.begin())];
    scores.push_back(chosen.values[stage]);
    for (std::size_t i = 0; i < samples.size(); ++i) {
      const double squares = std::inner_product(
          chosen.place.begin(), chosen.place.end(), samples[i]->place.begin(), 0.0, std::plus(),
          [](double a, double b) { return (a - b) * (a - b); });
      distances[i] = std::min(distances[i], squares);
    }
  }
  std::ranges::sort(scores, std::greater());
  return scores[scores.size() / 3];
}

// Brings outliers and NaN among one stage's scores up to a floor, and returns those scores.
std::vector<double*> raise_outliers(GaussianProcess::Data& data, std::size_t stage) {
  std::vector<double*> scores;
  std::vector<double> finite;
  std::vector<const Sample*> samples;
  for (Sample& each : data.samples) {
    if (stage >= each.values.size() || std::isnan(*scores.emplace_back(&each.values[stage])))
      continue;
    finite.push_back(each.values[stage]);
    samples.push_back(&each);
  }
  if (finite.empty()) finite.push_back(0);
  const double best = std::ranges::max(finite);
  const double typical =
      std::min(median_of(finite), samples.empty() ? 0 : score_across_space(samples, stage));
  const double fence = typical < best ? best - kWidestGap * (best - typical) : -HUGE_VAL;
  const double worst = std::ranges::min(finite);
  std::erase_if(finite, [&](double score) { return score < fence; });
  // A few outliers are too few to model, and would only hide the rest, so they go the least far.
  const double share = 1 - static_cast<double>(finite.size()) / static_cast<double>(scores.size());
  const double floor = std::lerp(std::ranges::min(finite), std::max(fence, worst),
                                 std::min(share / kManyOutliers, 1.0));
  const double failure = floor < best ? floor : best - std::max(std::abs(best), 1.0);
  for (double* score : scores) *score = std::isnan(*score) ? failure : std::max(*score, floor);
  return scores;
}

// Returns a few of the iterations at which trials were cut short, in rising order.
std::vector<std::size_t> stage_ends(std::span<const Outcome> outcomes, std::size_t longest) {
  std::set<std::size_t> cuts;
  for (const Outcome& each : outcomes) {
    if (!each.is_whole && each.iterations.back() < longest) cuts.insert(each.iterations.back());
  }
  for (std::size_t ratio = 2;; ++ratio) {
    std::vector<std::size_t> ends;
    for (const std::size_t cut : cuts) {
      if (ends.empty() || cut >= ratio * ends.back()) ends.push_back(cut);
    }
    if (ends.size() <= kMaxStages) return ends;
  }
}

std::vector<double> scores_by_stage(const Outcome& outcome, const std::vector<std::size_t>& ends,
                                    std::size_t longest) {
  std::vector<double> scores;
  for (const std::size_t end : ends) {
    const auto row = std::ranges::lower_bound(outcome.iterations, end);
    if (row == outcome.iterations.end()) break;
    scores.push_back(outcome.scores[static_cast<std::size_t>(row - outcome.iterations.begin())]);
  }
  if (outcome.is_whole || outcome.iterations.back() >= longest)
    scores.resize(ends.size() + 1, outcome.scores.back());
  return scores;
}

// Centres the values, gives them a deviation of 1, and returns the deviation that they had.
double standardise(const std::vector<double*>& values) {
  std::vector<double> copies;
  copies.reserve(values.size());
  for (const double* value : values) copies.push_back(*value);
  const double mean = mean_of(copies);
  const auto [least, most] = std::ranges::minmax(copies);
  const double deviation = least < most ? std::sqrt(variance_of(copies)) : 0;
  for (double* value : values) *value = deviation > 0 ? (*value - mean) / deviation : 0;
  return deviation;
}

// Shifts each stage by what the trials that reached it gained on the way, and scales all alike.
// Returns the scale.
double align_stages(GaussianProcess::Data& data) {
  std::vector<double*> all;
  for (std::size_t stage = 0; stage < data.stages; ++stage) {
    const std::vector<double*> own = raise_outliers(data, stage);
    double gain = 0;
    for (const double* value : own)
      gain += stage > 0 ? (*value - *(value - 1)) / static_cast<double>(own.size()) : 0;
    for (double* value : own) *value -= gain;
    all.insert(all.end(), own.begin(), own.end());
  }
  return standardise(all);
}

// Takes from each stage in turn, since the late ones have few samples.
GaussianProcess::Data balanced_subset(const GaussianProcess::Data& data, std::size_t limit) {
  std::vector<std::size_t> seen(data.stages + 1);
  std::vector<std::size_t> counts(data.stages + 1);
  for (const Sample& each : data.samples) ++counts[each.values.size()];
  std::vector<std::pair<std::size_t, const Sample*>> turns;
  for (const Sample& each : data.samples) {
    const std::size_t depth = each.values.size();
    // The prime stride spreads a stage's turns over the whole search.
    turns.emplace_back(seen[depth]++ * 7919 % counts[depth] / (depth == data.stages ? 2 : 1),
                       &each);
  }
  std::ranges::sort(turns);
  turns.resize(std::min(turns.size(), limit));
  GaussianProcess::Data subset{data.is_ordered, data.stages};
  for (const auto& [turn, sample] : turns) subset.samples.push_back(*sample);
  return subset;
}

}  // namespace

std::vector<Outcome> outcomes_of(const ExperimentState& state, const Objective& objective) {
  std::vector<Outcome> outcomes;
  for (const Trial& trial : state.trials()) {
    if (trial.status == TrialStatus::kError || trial.generations[trial.shown_generation()].origin)
      continue;
    Outcome outcome{trial.index};
    for (const TrialResult& result : trial.history) {
      const std::optional<double> value = ResultView(trial, result).number(objective.metric);
      if (!value || result.generation != trial.shown_generation()) continue;
      constexpr double kLargest = 1e150;  // Its square is still finite.
      outcome.iterations.push_back(result.iteration);
      outcome.scores.push_back(std::clamp<double>(
          Score(value, objective.mode).signed_value().value_or(NAN), -kLargest, kLargest));
    }
    if (outcome.scores.empty()) continue;
    const Value ending = ending_of(state, trial);
    outcome.is_whole = !ending.is_null() &&
                       (!was_stopped_early(state, trial) || std::isnan(outcome.scores.back()));
    outcomes.push_back(std::move(outcome));
  }
  return outcomes;
}

FinalScores final_scores(const ParameterTable& table, std::span<const Outcome> outcomes) {
  std::size_t longest = 0;
  for (const Outcome& each : outcomes) longest = std::max(longest, each.iterations.back());
  const std::vector<std::size_t> ends = stage_ends(outcomes, longest);
  GaussianProcess::Data data = table.empty_data(ends.size() + 1);
  for (const Outcome& each : outcomes) {
    data.samples.push_back(table.sample_at(table.point(each.trial)));
    data.samples.back().values = scores_by_stage(each, ends, longest);
  }
  const double scale = align_stages(data);
  if (!ends.empty() && scale > 0) {
    const GaussianProcess process(balanced_subset(data, kMaxModelledCurves),
                                  GaussianProcess::fit(balanced_subset(data, kMaxFittedCurves)));
    // In batches, since it holds a column of correlations for each.
    for (std::span rest(data.samples); !rest.empty();) {
      const std::size_t batch = std::min<std::size_t>(rest.size(), 1024);
      process.complete(rest.first(batch));
      rest = rest.subspan(batch);
    }
  }
  std::vector<double*> finals;
  for (Sample& each : data.samples) {
    each.values = {each.values.back()};
    finals.push_back(each.values.data());
  }
  data.stages = 1;
  const double unit = scale * standardise(finals);
  return {std::move(data), unit};
}

}  // namespace waypost
