#include "analysis/response_models.h"

#include <optional>

#include "base/random.h"
#include "numeric/boosted_trees.h"
#include "numeric/statistics.h"

namespace waypost {
namespace {

using Sample = GaussianProcess::Sample;

constexpr std::size_t kFolds = 5;
// These limits bound the time. Each fold takes other samples, so a large search still uses most.
constexpr std::size_t kMaxTreeCells = 40'000;  // Samples times axes.
constexpr std::size_t kLeastTreeSamples = 800;
constexpr std::size_t kMaxProcessSamples = 240;
constexpr std::size_t kMaxFittedInEachFold = 100;
constexpr std::size_t kMaxFittedOnce = 200;
constexpr std::size_t kMaxHeldOut = 500;
// Above this many samples, trees predict better than a process of a few of them.
constexpr std::size_t kMaxSamplesForProcess = 1500;

struct Fold {
  GaussianProcess::Data training;
  std::vector<Sample> held_out;
};

std::vector<Fold> folds_of(const GaussianProcess::Data& data) {
  std::vector<const Sample*> order;
  Random random(0);
  for (const Sample& each : data.samples) {
    order.push_back(&each);
    std::swap(order.back(), order[random.below(order.size())]);
  }
  const std::size_t count = std::min(kFolds, order.size());
  const std::size_t limit = std::max(kMaxTreeCells / data.is_ordered.size(), kLeastTreeSamples);
  std::vector<Fold> folds(count, Fold{{data.is_ordered}});
  for (std::size_t index = 0; index < count; ++index) {
    const std::size_t start = index * order.size() / count;
    const std::size_t size = (index + 1) * order.size() / count - start;
    for (std::size_t i = 0; i < std::min(order.size(), size + limit); ++i) {
      const Sample& sample = *order[(start + i) % order.size()];
      if (i >= size) folds[index].training.samples.push_back(sample);
      if (i < std::min(size, kMaxHeldOut)) folds[index].held_out.push_back(sample);
    }
  }
  return folds;
}

GaussianProcess::Data first_samples(GaussianProcess::Data data, std::size_t limit) {
  data.samples.resize(std::min(data.samples.size(), limit));
  return data;
}

ResponseModels::Model means_of(const GaussianProcess& process) {
  return [process](std::span<const Sample> queries) { return process.first_means(queries); };
}

double share_explained(const std::vector<ResponseModels::Model>& models,
                       const std::vector<Fold>& folds) {
  double errors = 0;
  double squares = 0;
  for (std::size_t index = 0; index < models.size(); ++index) {
    const std::vector<double> predicted = models[index](folds[index].held_out);
    for (std::size_t i = 0; i < predicted.size(); ++i) {
      const double value = folds[index].held_out[i].values.front();
      errors += (predicted[i] - value) * (predicted[i] - value);
      squares += value * value;
    }
  }
  return squares > 0 ? 1 - errors / squares : 0;
}

}  // namespace

ResponseModels::ResponseModels(const GaussianProcess::Data& data) {
  const std::vector<Fold> folds = folds_of(data);
  for (const Fold& fold : folds) {
    models_.emplace_back([trees = BoostedTrees(fold.training, fold.held_out)](
                             std::span<const Sample> queries) { return trees.predict(queries); });
  }
  explained_ = share_explained(models_, folds);
  if (data.samples.size() <= kMaxSamplesForProcess) {
    std::vector<Model> processes;
    // With many samples, one fit to more of them is better, and flatters the folds very little.
    std::optional<GaussianProcess::Hyperparameters> shared;
    if (folds.front().training.samples.size() > kMaxFittedInEachFold) {
      shared = GaussianProcess::fit(first_samples(folds.front().training, kMaxFittedOnce));
    }
    for (const Fold& fold : folds) {
      const GaussianProcess process(first_samples(fold.training, kMaxProcessSamples),
                                    shared ? *shared : GaussianProcess::fit(fold.training));
      processes.push_back(means_of(process));
      noise_ += process.noise() / static_cast<double>(folds.size());
    }
    if (const double explained = share_explained(processes, folds); explained > explained_) {
      models_ = std::move(processes);
      explained_ = explained;
    }
  }
  // The trees are stopped where they suit the held-out samples best, which flatters them a little.
  const auto count = static_cast<double>(data.samples.size());
  explained_ = std::max(explained_ - (1 - explained_) * kFolds / count, 0.0);
}

double jackknife_error(std::span<const double> by_model) {
  return std::sqrt(static_cast<double>(by_model.size() - 1) * variance_of(by_model));
}

}  // namespace waypost
