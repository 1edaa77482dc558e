#include "numeric/gaussian_process.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <utility>

namespace waypost {
namespace {

using Eigen::ArrayXd;
using Eigen::ArrayXXd;
using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::VectorXd;
using Sample = GaussianProcess::Sample;

// This file's priors were chosen on the tuning halves of the benchmarks' tasks.

// It keeps the covariance well conditioned when there is no noise.
constexpr double kLeastNoise = 1e-6;

// A stage is linear in these: a constant, the hint, the value of the stage before, and the gain
// that led to that value.
enum Regressor : std::uint8_t { kConstant, kHint, kPrevious, kGain, kRegressors };
using Regressors = Eigen::Matrix<double, kRegressors, 1>;

struct Normal {
  double mean;
  double deviation;
};

Normal coefficient_prior(std::size_t stage, Index regressor) {
  if (regressor == kConstant) return stage == 0 ? Normal{0, 1} : Normal{0.2, 0.5};
  if (regressor == kHint) return stage == 0 ? Normal{0.4, 0.4} : Normal{0.1, 0.15};
  // The variance of kPrevious's coefficient is a hyperparameter, the stage's doubt.
  return regressor == kPrevious ? Normal{1, 0} : Normal{0.2, 0.3};
}

// One stage's hyperparameters.
struct Variances {
  double amplitude;  // Of the stage's own process.
  double noise;
  double doubt;  // Of whether a lead at the stage before is kept.
};

// Where each hyperparameter lies in the list.
struct Layout {
  static constexpr std::size_t kPerStage = 3;

  explicit Layout(const GaussianProcess::Data& data)
      : axes(data.is_ordered.size()), stages(data.stages) {}

  std::size_t amplitude(std::size_t stage) const { return axes + kPerStage * stage; }
  std::size_t noise(std::size_t stage) const { return amplitude(stage) + 1; }
  std::size_t doubt(std::size_t stage) const { return amplitude(stage) + 2; }
  std::size_t size() const { return amplitude(stages); }

  Variances variances(const GaussianProcess::Hyperparameters& all, std::size_t stage) const {
    return {std::exp(all[amplitude(stage)]), std::exp(all[noise(stage)]),
            std::exp(all[doubt(stage)])};
  }

  Normal prior(std::size_t index) const {
    if (index < axes) return {std::log((stages == 1 ? 0.35 : 0.45) * std::sqrt(axes)), 0.75};
    const std::size_t stage = (index - axes) / kPerStage;
    if (index == doubt(stage)) return {std::log(0.02), 3};
    const bool is_amplitude = index == amplitude(stage);
    if (stages == 1) return is_amplitude ? Normal{0, 1} : Normal{std::log(1e-3), 2.5};
    if (stage == 0) return is_amplitude ? Normal{std::log(0.3), 1.5} : Normal{std::log(0.01), 2};
    return {std::log(is_amplitude ? 0.25 : 0.01), 1.5};
  }

  std::size_t axes;
  std::size_t stages;
};

// Returns the regressors of a stage for a sample that has all the stages before it. `centres` are
// subtracted.
Regressors regressors_of(const Sample& sample, std::size_t stage, const Regressors& centres) {
  Regressors row = Regressors::Zero();
  row[kConstant] = 1;
  row[kHint] = sample.hint;
  if (stage > 0) row[kPrevious] = sample.values[stage - 1];
  if (stage > 1) row[kGain] = sample.values[stage - 1] - sample.values[stage - 2];
  return row - centres;
}

// The samples that have reached one stage, and the priors of its coefficients.
struct StageData {
  // The samples with the most stages come first.
  StageData(const std::vector<const Sample*>& samples, std::size_t stage) {
    const auto count_with = [&](std::size_t stages) {
      return std::ranges::count_if(
          samples, [&](const Sample* each) { return each->values.size() >= stages; });
    };
    const auto at = [&](Index row) -> const Sample& {
      return *samples[static_cast<std::size_t>(row)];
    };
    Regressors sum = Regressors::Zero();
    const Index count = count_with(stage + 1);
    // Until a sample has reached this stage, those that are about to are the typical ones.
    const Index earlier = count > 0 ? count : count_with(stage);
    for (Index row = 0; row < earlier; ++row) sum += regressors_of(at(row), stage, centres);
    if (earlier > 0) centres = sum / static_cast<double>(earlier);
    centres[kConstant] = 0;
    for (Index i = 0; i < kRegressors; ++i) {
      const Normal prior = coefficient_prior(stage, i);
      means[i] = prior.mean;
      variances[i] = prior.deviation * prior.deviation;
    }
    // A typical sample is expected to start from its value at the stage before.
    means[kConstant] += centres[kPrevious];

    regressors.resize(count, kRegressors);
    residuals.resize(count);
    for (Index row = 0; row < count; ++row) {
      const Regressors own = regressors_of(at(row), stage, centres);
      regressors.row(row) = own;
      residuals[row] = at(row).values[stage] - own.dot(means);
    }
    const MatrixXd scaled = regressors * variances.asDiagonal();
    linear_covariance = scaled * regressors.transpose();
  }

  Index size() const { return residuals.size(); }

  Eigen::LLT<MatrixXd> factorise(const MatrixXd& correlation, const Variances& of) const {
    MatrixXd covariance =
        of.amplitude * correlation.topLeftCorner(size(), size()) + linear_covariance;
    covariance.noalias() +=
        (of.doubt * regressors.col(kPrevious)) * regressors.col(kPrevious).transpose();
    covariance.diagonal().array() += of.noise + kLeastNoise * (1 + of.amplitude);
    return Eigen::LLT<MatrixXd>(covariance);
  }

  Regressors variances_with(const Variances& of) const {
    return variances + of.doubt * Regressors::Unit(kPrevious);
  }

  Regressors centres = Regressors::Zero();
  Regressors means = Regressors::Zero();
  Regressors variances = Regressors::Zero();
  MatrixXd regressors;
  VectorXd residuals;  // The values, less what the prior expects.
  MatrixXd linear_covariance;
};

// The data as matrices. Each stage's samples are the first rows of `places`.
struct Design {
  explicit Design(const GaussianProcess::Data& data) : is_ordered(data.is_ordered) {
    std::vector<const Sample*> samples;
    for (const Sample& each : data.samples) {
      if (!each.values.empty()) samples.push_back(&each);
    }
    std::ranges::stable_sort(samples, std::greater(),
                             [](const Sample* each) { return each->values.size(); });
    places.resize(std::ssize(samples), std::ssize(is_ordered));
    for (Index row = 0; const Sample* each : samples) {
      places.row(row++) = ArrayXd::Map(each->place.data(), places.cols());
    }
    for (std::size_t stage = 0; stage < data.stages; ++stage) stages.emplace_back(samples, stage);
  }

  // Adds `weight` times the squared distance along one axis, from `coordinate` to the first
  // samples.
  void add_distances(Index axis, double coordinate, double weight, Eigen::Ref<ArrayXd> to) const {
    const auto column = places.col(axis).head(to.size());
    if (is_ordered[static_cast<std::size_t>(axis)]) {
      to += weight * (column - coordinate).square();
    } else {
      to += weight * (column != coordinate).cast<double>();
    }
  }

  std::vector<bool> is_ordered;
  ArrayXXd places;
  std::vector<StageData> stages;
};

// Returns the factor of each axis's squared distance in the kernel.
VectorXd axis_weights(const GaussianProcess::Hyperparameters& hyperparameters, Index axes) {
  return 5 * (-2 * ArrayXd::Map(hyperparameters.data(), axes)).exp();
}

// Turns weighted squared distances into correlations.
void apply_matern(Eigen::Ref<ArrayXd> squared) {
  const ArrayXd distance = squared.sqrt();
  squared = (1 + distance + squared / 3) * (-distance).exp();
}

// The gradient of the log posterior of the hyperparameters.
class PosteriorGradient {
 public:
  explicit PosteriorGradient(const GaussianProcess::Data& data) : layout_(data), design_(data) {
    const Index count = design_.places.rows();
    distances_.setZero(count * (count - 1) / 2, design_.places.cols());
    for (Index axis = 0; axis < distances_.cols(); ++axis) {
      for (Index i = 1; i < count; ++i) {
        design_.add_distances(axis, design_.places(i, axis), 1,
                              distances_.col(axis).segment(first_pair(i), i).array());
      }
    }
  }

  std::vector<double> at(const GaussianProcess::Hyperparameters& point) const {
    std::vector<double> gradient = of_prior(point);
    const Index count = design_.places.rows();
    const VectorXd weights = axis_weights(point, distances_.cols());
    ArrayXd pairs = distances_ * weights;
    const ArrayXd distance = pairs.sqrt();
    const ArrayXd decay = (-distance).exp();
    pairs = (1 + distance + pairs / 3) * decay;
    MatrixXd correlation = MatrixXd::Identity(count, count);
    for (Index i = 1; i < count; ++i) {
      correlation.col(i).head(i) = pairs.segment(first_pair(i), i);
      correlation.row(i).head(i) = pairs.segment(first_pair(i), i);
    }

    ArrayXd by_correlation = ArrayXd::Zero(pairs.size());
    for (std::size_t index = 0; index < layout_.stages; ++index) {
      const StageData& stage = design_.stages[index];
      const Index size = stage.size();
      if (size == 0) break;
      const Variances variances = layout_.variances(point, index);
      const auto [amplitude, noise, doubt] = variances;
      MatrixXd by_covariance =
          stage.factorise(correlation, variances).solve(MatrixXd::Identity(size, size));
      const VectorXd solved = by_covariance * stage.residuals;
      by_covariance = (solved * solved.transpose() - by_covariance) / 2;
      gradient[layout_.amplitude(index)] +=
          amplitude * by_covariance.cwiseProduct(correlation.topLeftCorner(size, size)).sum();
      gradient[layout_.noise(index)] += noise * by_covariance.trace();
      const auto previous = stage.regressors.col(kPrevious);
      gradient[layout_.doubt(index)] += doubt * previous.dot(by_covariance * previous);
      for (Index i = 1; i < size; ++i) {
        by_correlation.segment(first_pair(i), i) +=
            2 * amplitude * by_covariance.col(i).head(i).array();
      }
    }
    const VectorXd by_distance = by_correlation * (1 + distance) * decay / 3;
    for (Index axis = 0; axis < distances_.cols(); ++axis) {
      gradient[static_cast<std::size_t>(axis)] +=
          weights[axis] * distances_.col(axis).dot(by_distance);
    }
    return gradient;
  }

 private:
  // The pairs of sample i with each earlier one follow each other, from this index.
  static Index first_pair(Index i) { return i * (i - 1) / 2; }

  std::vector<double> of_prior(const GaussianProcess::Hyperparameters& point) const {
    std::vector<double> gradient(point.size());
    for (std::size_t i = 0; i < point.size(); ++i) {
      const Normal prior = layout_.prior(i);
      gradient[i] = (prior.mean - point[i]) / (prior.deviation * prior.deviation);
    }
    // Few samples reach the late stages, so each stage is expected to resemble the one before.
    for (std::size_t stage = 2; stage < layout_.stages; ++stage) {
      for (const std::size_t i : {layout_.amplitude(stage), layout_.noise(stage)}) {
        const double pull = point[i - Layout::kPerStage] - point[i];
        gradient[i] += pull;
        gradient[i - Layout::kPerStage] -= pull;
      }
    }
    return gradient;
  }

  Layout layout_;
  Design design_;
  MatrixXd distances_;  // A row for each pair of samples, and a column for each axis.
};

// The uncertainty of one query's latest two stages.
struct ChainVariance {
  // The next stage is `of_last` times the last, plus `of_earlier` times the one before, plus a term
  // of its own.
  void advance(double of_last, double of_earlier, double own) {
    const double with_last = of_last * last + of_earlier * covariance;
    const double with_earlier = of_last * covariance + of_earlier * earlier;
    *this = {of_last * with_last + of_earlier * with_earlier + own, last, with_last};
  }

  double last = 0;
  double earlier = 0;
  double covariance = 0;
};

}  // namespace

struct GaussianProcess::Posterior {
  struct Stage : Variances {
    Eigen::LLT<MatrixXd> factor;
    VectorXd solved;  // The residuals, solved against the covariance.
    Regressors coefficients;
  };

  Posterior(const Data& data, const Hyperparameters& hyperparameters)
      : design(data), weights(axis_weights(hyperparameters, design.places.cols())) {
    const Index count = design.places.rows();
    // The factorisation reads only the lower half.
    MatrixXd upper = MatrixXd::Zero(count, count);
    for (Index i = 0; i < count; ++i) {
      const ArrayXd place = design.places.row(i);
      correlate(place.data(), upper.col(i).head(i + 1).array());
    }
    const MatrixXd correlation = upper.transpose();
    const Layout layout(data);
    for (const StageData& own : design.stages) {
      Stage stage{layout.variances(hyperparameters, stages.size())};
      stage.factor = own.factorise(correlation, stage);
      if (own.size() > 0) stage.solved = stage.factor.solve(own.residuals);
      stage.coefficients = own.means + own.variances_with(stage).cwiseProduct(
                                           own.regressors.transpose() * stage.solved);
      stages.push_back(std::move(stage));
    }
  }

  // Adds the correlations of a place with the first samples to zeros.
  void correlate(const double* place, Eigen::Ref<ArrayXd> zeros) const {
    for (Index axis = 0; axis < weights.size(); ++axis) {
      design.add_distances(axis, place[axis], weights[axis], zeros);
    }
    apply_matern(zeros);
  }

  // Fills in the queries' values, and returns their correlations with the samples, a column each.
  MatrixXd complete(std::span<Sample> queries) const {
    MatrixXd correlations = MatrixXd::Zero(design.places.rows(), std::ssize(queries));
    for (Index column = 0; Sample& query : queries) {
      auto own = correlations.col(column++);
      correlate(query.place.data(), own.array());
      for (std::size_t index = query.values.size(); index < stages.size(); ++index) {
        const Stage& stage = stages[index];
        const Regressors regressors = regressors_of(query, index, design.stages[index].centres);
        query.values.push_back(regressors.dot(stage.coefficients) +
                               stage.amplitude * own.head(stage.solved.size()).dot(stage.solved));
      }
    }
    return correlations;
  }

  // Returns the variance that a stage adds to each of the completed queries.
  ArrayXd added_variances(std::size_t index, std::span<const Sample> queries,
                          const MatrixXd& correlations) const {
    const StageData& own = design.stages[index];
    const Stage& stage = stages[index];
    MatrixXd regressors(kRegressors, correlations.cols());
    for (Index column = 0; const Sample& query : queries) {
      regressors.col(column++) = regressors_of(query, index, own.centres);
    }
    const MatrixXd scaled = own.variances_with(stage).asDiagonal() * regressors;
    MatrixXd explained = stage.amplitude * correlations.topRows(own.size());
    explained.noalias() += own.regressors * scaled;
    // Eigen takes the address of the first element even of an empty matrix.
    if (explained.size() > 0) stage.factor.matrixL().solveInPlace(explained);
    const ArrayXd left = stage.amplitude + (scaled.cwiseProduct(regressors).colwise().sum() -
                                            explained.colwise().squaredNorm())
                                               .array();
    return left.max(0) + stage.noise;
  }

  Design design;
  VectorXd weights;
  std::vector<Stage> stages;
};

// Climbs by resilient propagation, which needs only the gradient's signs and so no line search.
GaussianProcess::Hyperparameters GaussianProcess::fit(const Data& data) {
  constexpr int kSteps = 16;
  constexpr double kMostDeviations = 4;
  const Layout layout(data);
  const PosteriorGradient gradient(data);
  Hyperparameters point(layout.size());
  for (std::size_t i = 0; i < point.size(); ++i) point[i] = layout.prior(i).mean;
  std::vector<double> strides(point.size(), 0.4);
  std::vector<double> previous(point.size(), 0);
  for (int step = 0; step < kSteps; ++step) {
    const std::vector<double> slopes = gradient.at(point);
    for (std::size_t i = 0; i < point.size(); ++i) {
      if (!std::isnormal(slopes[i])) continue;
      const double agreement = slopes[i] * std::exchange(previous[i], slopes[i]);
      if (agreement != 0) strides[i] *= agreement > 0 ? 1.2 : 0.5;
      const auto [mean, deviation] = layout.prior(i);
      point[i] = std::clamp(point[i] + std::copysign(strides[i], slopes[i]),
                            mean - kMostDeviations * deviation, mean + kMostDeviations * deviation);
    }
  }
  return point;
}

GaussianProcess::GaussianProcess(const Data& data, const Hyperparameters& hyperparameters)
    : posterior_(std::make_shared<Posterior>(data, hyperparameters)) {}

double GaussianProcess::noise() const { return std::sqrt(posterior_->stages.back().noise); }

void GaussianProcess::complete(std::span<Sample> queries) const { posterior_->complete(queries); }

std::vector<double> GaussianProcess::first_means(std::span<const Sample> queries) const {
  std::vector<Sample> blanks;
  for (const Sample& each : queries) blanks.push_back({.place = each.place});
  complete(blanks);
  std::vector<double> means;
  means.reserve(blanks.size());
  for (const Sample& each : blanks) means.push_back(each.values.front());
  return means;
}

std::vector<GaussianProcess::Estimate> GaussianProcess::predict(
    std::span<const Sample> queries) const {
  std::vector<Sample> completed(queries.begin(), queries.end());
  const MatrixXd correlations = posterior_->complete(completed);
  std::vector<ChainVariance> variances(queries.size());
  for (std::size_t stage = 0; stage < posterior_->stages.size(); ++stage) {
    const ArrayXd added = posterior_->added_variances(stage, completed, correlations);
    const Regressors& coefficients = posterior_->stages[stage].coefficients;
    const double of_gain = stage > 1 ? coefficients[kGain] : 0;
    for (std::size_t i = 0; i < queries.size(); ++i) {
      if (stage < queries[i].values.size()) continue;
      variances[i].advance(coefficients[kPrevious] + of_gain, -of_gain,
                           added[static_cast<Index>(i)]);
    }
  }
  std::vector<Estimate> estimates;
  estimates.reserve(queries.size());
  for (std::size_t i = 0; i < queries.size(); ++i) {
    estimates.push_back({completed[i].values.back(), std::sqrt(variances[i].last)});
  }
  return estimates;
}

}  // namespace waypost
