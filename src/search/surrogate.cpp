#include "search/surrogate.h"

#include <algorithm>
#include <bit>

#include "search/model_places.h"

namespace waypost {
namespace {

using Trials = std::vector<const LearningCurve*>;

// A model takes this many trials at most, and is fitted to fewer, since a fit costs many models.
constexpr std::size_t kMaxModelled = 256;
constexpr std::size_t kMaxModelledCurves = 128;
constexpr std::size_t kMaxFitted = 112;
constexpr std::size_t kMaxAssumed = 64;
constexpr std::size_t kMaxPriced = 64;

// Of two trials with one score, the later one is the better.
bool scores_higher(const LearningCurve* a, const LearningCurve* b) {
  return std::pair(a->rank_key(), a) > std::pair(b->rank_key(), b);
}

// Keeps `limit` of the trials, in their order: the best, the latest, and an even spread of the
// rest.
template <class IsBetter = decltype(&scores_higher)>
Trials thinned(Trials trials, std::size_t limit, IsBetter is_better = scores_higher) {
  if (trials.size() <= limit) return trials;
  Trials kept(trials.end() - static_cast<std::ptrdiff_t>(limit / 8), trials.end());
  trials.resize(trials.size() - kept.size());
  Trials best(limit * 3 / 8);
  std::ranges::partial_sort_copy(trials, best, is_better);
  std::erase_if(trials, [&](const LearningCurve* each) { return !is_better(best.back(), each); });
  kept.insert(kept.end(), best.begin(), best.end());
  const std::size_t others = limit - kept.size();
  for (std::size_t i = 0; i < others; ++i) kept.push_back(trials[i * trials.size() / others]);
  std::ranges::sort(kept);
  return kept;
}

// Rounds down to one of a series of counts that grow by a sixth, so that fits grow rare.
std::size_t milestone_below(std::size_t count) {
  std::size_t milestone = 0;
  while (milestone + 1 + milestone / 6 <= count) milestone += 1 + milestone / 6;
  return milestone;
}

std::uint64_t digest_of(const GaussianProcess::Data& data) {
  std::uint64_t digest = data.stages;
  const auto add = [&](double number) {
    digest = Random(digest ^ std::bit_cast<std::uint64_t>(number)).bits();
  };
  for (const GaussianProcess::Sample& sample : data.samples) {
    std::ranges::for_each(sample.place, add);
    std::ranges::for_each(sample.values, add);
    add(sample.hint);
  }
  return digest;
}

}  // namespace

const GaussianProcess::Hyperparameters& FitCache::fit(const GaussianProcess::Data& data) {
  if (const std::uint64_t digest = digest_of(data); digest != digest_) {
    hyperparameters_ = GaussianProcess::fit(data);
    digest_ = digest;
  }
  return hyperparameters_;
}

Surrogate::Surrogate(Inputs inputs, FitCache& cache) : inputs_(std::move(inputs)) {
  for (const LearningCurve& curve : inputs_.curves) {
    if (!curve.is_running() || !curve.steps.empty()) trials_.push_back(&curve);
  }
  const Trials fitted = trials_to_fit();
  hyperparameters_ = cache.fit(data_of(fitted, warp_of(fitted)));
  trials_ = trials_to_model();
  warp_ = warp_of(trials_);
  data_ = data_of(trials_, warp_);
  process_.emplace(data_, hyperparameters_);
  for (const GaussianProcess::Sample& sample : data_.samples) {
    if (!sample.values.empty()) incumbent_ = std::max(incumbent_, sample.values.back());
  }
  if (std::isinf(incumbent_)) incumbent_ = 0;
}

// The trials that have ended stay the same from one decision to the next. At the start of a wide
// search there are too few of them.
Surrogate::Trials Surrogate::trials_to_fit() const {
  Trials ended = trials_;
  std::erase_if(ended, [](const LearningCurve* each) { return each->is_running(); });
  if (2 * ended.size() < trials_.size()) return thinned(trials_, kMaxFitted);
  ended.resize(milestone_below(ended.size()));
  return thinned(std::move(ended), kMaxFitted);
}

Surrogate::Trials Surrogate::trials_to_model() const {
  const std::size_t limit = inputs_.rungs.empty() ? kMaxModelled : kMaxModelledCurves;
  if (inputs_.front.empty()) return thinned(trials_, limit);
  const auto key = [this](const LearningCurve* trial) {
    const auto index = static_cast<std::size_t>(trial - inputs_.curves.data());
    return std::pair(std::ranges::binary_search(inputs_.front, index), index);
  };
  return thinned(trials_, limit, [&](const auto* a, const auto* b) { return key(a) > key(b); });
}

Warp Surrogate::warp_of(const Trials& trials) const {
  std::vector<double> scores;
  for (const LearningCurve* trial : trials) {
    for (const double score : trial->scores_at(inputs_.rungs)) {
      if (!std::isnan(score)) scores.push_back(score);
    }
  }
  return Warp(std::move(scores), inputs_.shape);
}

GaussianProcess::Sample Surrogate::sample_of(const LearningCurve& curve, const Warp& warp) const {
  GaussianProcess::Sample sample = sample_at(inputs_.cube.axes(), curve.point);
  sample.values = curve.scores_at(inputs_.rungs);
  for (double& value : sample.values) value = warp(value);
  return sample;
}

GaussianProcess::Data Surrogate::data_of(const Trials& trials, const Warp& warp) const {
  GaussianProcess::Data data = empty_data(inputs_.cube.axes(), inputs_.rungs.size() + 1);
  for (const LearningCurve* trial : trials) data.samples.push_back(sample_of(*trial, warp));
  add_hints(data.samples);
  return data;
}

void Surrogate::add_hints(std::span<GaussianProcess::Sample> samples) const {
  if (inputs_.guide != nullptr) inputs_.guide->add_hints(samples);
}

std::vector<double> Surrogate::assume_running_trials() {
  Trials running;
  for (const LearningCurve& curve : inputs_.curves) {
    if (curve.is_running()) running.push_back(&curve);
  }
  if (running.empty()) return {};
  if (running.size() > kMaxAssumed) running.erase(running.begin(), running.end() - kMaxAssumed);
  GaussianProcess::Data data = data_of(running, warp_);
  process_->complete(data.samples);
  std::vector<double> assumed;
  for (const GaussianProcess::Sample& sample : data.samples) {
    incumbent_ = std::max(incumbent_, assumed.emplace_back(sample.values.back()));
  }
  for (std::size_t i = 0; i < trials_.size(); ++i) {
    if (!std::ranges::binary_search(running, trials_[i])) data.samples.push_back(data_.samples[i]);
  }
  process_.emplace(data, hyperparameters_);
  return assumed;
}

std::vector<GaussianProcess::Estimate> Surrogate::predict(
    std::span<const Cube::Point> points) const {
  std::vector<GaussianProcess::Sample> samples = samples_at(inputs_.cube.axes(), points);
  add_hints(samples);
  return process_->predict(samples);
}

GaussianProcess::Estimate Surrogate::predict(const LearningCurve& curve) const {
  return process_->predict(data_of({&curve}, warp_).samples).front();
}

std::vector<Cube::Point> Surrogate::best_points(std::size_t limit) const {
  Trials best(std::min(limit, trials_.size()));
  std::ranges::partial_sort_copy(trials_, best, scores_higher);
  std::vector<Cube::Point> points;
  for (const LearningCurve* trial : best) points.push_back(trial->point);
  return points;
}

CostModel::CostModel(const Cube& cube, const std::vector<LearningCurve>& curves, FitCache& cache)
    : cube_(cube) {
  Trials priced;
  for (const LearningCurve& curve : curves) {
    if (curve.last_cost > 0 && curve.time > 0) priced.push_back(&curve);
  }
  if (priced.empty()) return;
  const bool is_total = std::ranges::all_of(priced, &LearningCurve::cost_rises);
  const auto data_of = [&](const Trials& trials) {
    GaussianProcess::Data data = empty_data(cube.axes(), 1);
    double mean = 0;
    for (const LearningCurve* trial : trials) {
      const double cost = is_total ? trial->last_cost : std::min(trial->summed_cost, 1e300);
      data.samples.push_back(sample_at(cube.axes(), trial->point));
      data.samples.back().values = {std::log(cost) - std::log(trial->time)};
      mean += data.samples.back().values.front() / static_cast<double>(trials.size());
    }
    for (GaussianProcess::Sample& sample : data.samples) sample.values.front() -= mean;
    return data;
  };
  Trials fitted = priced;
  std::erase_if(fitted, [](const LearningCurve* each) { return each->is_running(); });
  fitted.resize(milestone_below(std::min(fitted.size(), kMaxPriced)));
  process_.emplace(data_of(thinned(std::move(priced), kMaxPriced)), cache.fit(data_of(fitted)));
}

std::vector<double> CostModel::log_rates(std::span<const Cube::Point> points) const {
  std::vector<double> rates(points.size(), 0);
  if (!process_) return rates;
  std::vector<GaussianProcess::Sample> samples = samples_at(cube_.axes(), points);
  process_->complete(samples);
  for (std::size_t i = 0; i < rates.size(); ++i) rates[i] = samples[i].values.front();
  return rates;
}

}  // namespace waypost
