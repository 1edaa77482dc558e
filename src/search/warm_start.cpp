#include "search/warm_start.h"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "search/model_places.h"

namespace waypost {
namespace {

constexpr std::size_t kStartingPoints = 4;
constexpr std::size_t kCandidatesPerSearch = 3;
// The searches are weighed by this many of the first trials, so that the weights come to rest.
constexpr std::size_t kMaxRankedTrials = 32;

// Returns the share of the other scores that each is above, from -1 to 1. A tie counts as half.
std::vector<double> centred_ranks(const std::vector<double>& scores) {
  std::vector<double> ranks;
  for (const double score : scores) {
    double balance = 0;
    for (const double other : scores) balance += (score > other ? 1 : 0) - (score < other ? 1 : 0);
    ranks.push_back(balance / static_cast<double>(scores.size()));
  }
  return ranks;
}

double rank_correlation(const std::vector<double>& a, const std::vector<double>& b) {
  const std::vector<double> x = centred_ranks(a);
  const std::vector<double> y = centred_ranks(b);
  const auto dot = [](const std::vector<double>& first, const std::vector<double>& second) {
    return std::inner_product(first.begin(), first.end(), second.begin(), 0.0);
  };
  const double norm = std::sqrt(dot(x, x) * dot(y, y));
  return norm > 0 ? dot(x, y) / norm : 0;
}

}  // namespace

WarmStart::WarmStart(const Cube& cube, const std::vector<EarlierSearch>& searches) : cube_(cube) {
  std::vector<Cube::Point> candidates;
  for (const EarlierSearch& search : searches) {
    GaussianProcess::Data data = empty_data(cube.axes(), 1);
    std::vector<double> scores;
    for (const EvaluatedPoint& trial : search) {
      data.samples.push_back(sample_at(cube.axes(), cube.locate(trial.config)));
      scores.push_back(
          Score(trial.value.as_number(), Mode::kMax).signed_value().value_or(-HUGE_VAL));
    }
    // The factor gives the ranks a deviation of 1.
    const std::vector<double> ranks = centred_ranks(scores);
    for (std::size_t i = 0; i < ranks.size(); ++i)
      data.samples[i].values = {std::numbers::sqrt3 * ranks[i]};
    models_.emplace_back(data, GaussianProcess::fit(data));

    std::vector<std::size_t> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return scores[i]; });
    order.resize(std::min(order.size(), kCandidatesPerSearch));
    for (const std::size_t index : order) {
      // A parameter that the earlier search lacked takes the middle of its range.
      Cube::Point point = data.samples[index].place;
      for (double& coordinate : point) coordinate = std::clamp(coordinate, 0.0, 1 - 0x1p-53);
      cube.canonicalize(point);
      if (std::isfinite(scores[index])) candidates.push_back(std::move(point));
    }
  }
  choose_starting_points(candidates);
}

// Each point is the one that most raises the searches' best values among those chosen so far.
void WarmStart::choose_starting_points(const std::vector<Cube::Point>& candidates) {
  const std::vector<GaussianProcess::Sample> samples = samples_at(cube_.axes(), candidates);
  std::vector<std::vector<double>> values;
  values.reserve(models_.size());
  for (const GaussianProcess& model : models_) values.push_back(model.first_means(samples));
  std::vector<double> reached(models_.size(), -10);
  while (starting_points_.size() < kStartingPoints) {
    std::pair<double, std::size_t> best{0, 0};
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      double gain = 0;
      for (std::size_t search = 0; search < models_.size(); ++search) {
        gain += std::max(values[search][i] - reached[search], 0.0);
      }
      if (gain > best.first) best = {gain, i};
    }
    if (best.first == 0) return;
    starting_points_.push_back(candidates[best.second]);
    for (std::size_t search = 0; search < models_.size(); ++search) {
      reached[search] = std::max(reached[search], values[search][best.second]);
    }
  }
}

WarmStart::Guide WarmStart::guide_for(const std::vector<LearningCurve>& curves) const {
  std::vector<GaussianProcess::Sample> samples;
  std::vector<double> scores;
  for (const LearningCurve& curve : curves) {
    if (samples.size() == kMaxRankedTrials) break;
    if (curve.is_running()) continue;
    samples.push_back(sample_at(cube_.axes(), curve.point));
    scores.push_back(curve.rank_key());
  }
  // A search starts out as if it had ranked a few trials fairly well.
  constexpr double kPriorTrials = 3;
  constexpr double kPriorCorrelation = 0.5;
  const auto count = static_cast<double>(scores.size());
  std::vector<double> weights;
  for (const GaussianProcess& model : models_) {
    const double correlation = rank_correlation(model.first_means(samples), scores);
    const double trust =
        (count * correlation + kPriorTrials * kPriorCorrelation) / (count + kPriorTrials);
    weights.push_back(std::pow(std::max(trust, 0.0) / kPriorCorrelation, 2));
  }
  // If all have ranked poorly, the hints fade.
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  const double scale = total > 0 ? std::min(std::ranges::max(weights), 1.0) / total : 0;
  for (double& weight : weights) weight *= scale;
  return {*this, std::move(weights)};
}

void WarmStart::Guide::add_hints(std::span<GaussianProcess::Sample> samples) const {
  for (std::size_t search = 0; search < weights_.size(); ++search) {
    if (weights_[search] == 0) continue;
    const std::vector<double> values = source_.models_[search].first_means(samples);
    for (std::size_t i = 0; i < samples.size(); ++i)
      samples[i].hint += weights_[search] * values[i];
  }
}

}  // namespace waypost
