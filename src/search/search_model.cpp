#include "search/search_model.h"

#include <algorithm>

namespace waypost {
namespace {

// This file's constants were chosen on the tuning halves of the benchmarks' tasks.

// The search for a candidate starts near this many of the best trials.
constexpr std::size_t kSeedTrials = 5;
constexpr std::size_t kSeedsOnFront = 64;
constexpr int kRounds = 12;
constexpr int kRoundsWithCurves = 3;
// A trial that can be stopped early loses little if it fails, so bolder ones are worth trying.
constexpr double kOptimismWithCurves = 1.5;

Warp::Shape shape_for(std::size_t output, const TrialCurves& trials) {
  if (trials.is_plain()) return Warp::Shape::kForBest;
  return output < trials.objectives() ? Warp::Shape::kForRange : Warp::Shape::kForSign;
}

}  // namespace

SearchModel::SearchModel(const Cube& cube, const TrialCurves& trials,
                         const std::vector<double>& rungs, const WarmStart* warm_start, Fits& fits)
    : cube_(cube),
      trials_(trials),
      has_curves_(!rungs.empty()),
      costs_(cube, trials.curves(), fits.costs) {
  if (!trials.is_plain()) front_ = trials.front();
  std::ranges::sort(front_);
  fits.outputs.resize(trials.outputs());
  for (std::size_t output = 0; output < trials.outputs(); ++output) {
    const std::vector<LearningCurve>& curves = trials.curves(output);
    const bool is_guided = warm_start != nullptr && output < trials.objectives();
    const WarmStart::Guide* guide =
        is_guided ? &guides_.emplace_back(warm_start->guide_for(curves)) : nullptr;
    outputs_.emplace_back(
        Surrogate::Inputs{cube, curves, rungs, guide, shape_for(output, trials), front_},
        fits.outputs[output]);
  }
  measure_front({});
}

void SearchModel::measure_front(std::vector<Standing> assumed) {
  for (const std::size_t trial : front_) assumed.push_back(trials_.standing(trial));
  std::vector<Standing> front;
  for (const std::size_t index : non_dominated(assumed)) front.push_back(std::move(assumed[index]));
  if (front.empty() || !front.front().is_feasible()) return;
  std::vector<const Warp*> warps;
  for (const Surrogate& each : std::span(outputs_).first(trials_.objectives()))
    warps.push_back(&each.warp());
  // Nothing says how the user weighs the front's ends against its middle, so the two take turns.
  using enum FrontGain::Reference;
  gain_.emplace(std::move(front), warps, trials_.size() % 2 == 0 ? kNearFront : kWorstTrial);
}

void SearchModel::assume_running_trials() {
  std::vector<std::vector<double>> by_output;
  by_output.reserve(outputs_.size());
  for (Surrogate& each : outputs_) by_output.push_back(each.assume_running_trials());
  if (trials_.is_plain() || by_output.front().empty()) return;
  std::vector<Standing> assumed;
  for (std::size_t trial = 0; trial < by_output.front().size(); ++trial) {
    std::vector<double> values;
    values.reserve(outputs_.size());
    for (const Surrogate& each : outputs_)
      values.push_back(each.warp().inverse(by_output[values.size()][trial]));
    assumed.push_back(Standing::of(values, trials_.objectives()));
  }
  measure_front(std::move(assumed));
}

SearchModel::Estimates SearchModel::as_hoped(Estimates estimates) const {
  for (GaussianProcess::Estimate& each : std::span(estimates).first(trials_.objectives())) {
    if (has_curves_) each.deviation *= kOptimismWithCurves;
  }
  return estimates;
}

double SearchModel::log_chance_of_feasibility(const Estimates& estimates) const {
  double sum = 0;
  for (std::size_t output = trials_.objectives(); output < outputs_.size(); ++output) {
    sum += log_chance_of_improvement(estimates[output], outputs_[output].warp()(0));
  }
  return sum;
}

double SearchModel::log_gain(const Estimates& estimates) const {
  if (trials_.is_plain())
    return log_expected_improvement(estimates.front(), outputs_.front().incumbent());
  return log_chance_of_feasibility(estimates) + (gain_ ? gain_->log_expected(estimates) : 0);
}

SearchModel::Prospect SearchModel::prospect_of(std::size_t trial) const {
  Estimates estimates;
  for (const Surrogate& each : outputs_)
    estimates.push_back(each.predict(trials_.curves(estimates.size())[trial]));
  estimates = as_hoped(std::move(estimates));
  const double chance =
      trials_.is_plain()
          ? chance_of_improvement(estimates.front(), outputs_.front().incumbent())
          : std::exp(log_chance_of_feasibility(estimates)) * (gain_ ? gain_->chance(estimates) : 1);
  return {chance,
          log_gain(estimates) - costs_.log_rates({&trials_.curves()[trial].point, 1}).front()};
}

const LearningCurve* SearchModel::leader() const {
  const LearningCurve* leader = nullptr;
  double highest = -HUGE_VAL;
  for (std::size_t trial = 0; trial < trials_.size(); ++trial) {
    const LearningCurve& curve = trials_.curves()[trial];
    if (!curve.is_running()) continue;
    if (trials_.is_best(trial)) return &curve;
    const double expected =
        trials_.is_plain() ? outputs_.front().predict(curve).mean : prospect_of(trial).worth;
    if (leader != nullptr && expected <= highest) continue;
    leader = &curve;
    highest = expected;
  }
  return leader;
}

std::vector<Cube::Point> SearchModel::seeds(Random& random) const {
  if (front_.empty()) return outputs_.front().best_points(kSeedTrials);
  std::vector<Cube::Point> points(kSeedsOnFront);
  for (Cube::Point& point : points)
    point = trials_.curves()[front_[random.below(front_.size())]].point;
  return points;
}

std::vector<Candidate> SearchModel::best_candidates(const TriedPoints& tried, Effort effort,
                                                    Random& random) const {
  const auto worth_of = [this](std::span<const Cube::Point> points) {
    std::vector<Estimates> by_point(points.size());
    for (const Surrogate& output : outputs_) {
      for (std::size_t i = 0; const GaussianProcess::Estimate& each : output.predict(points))
        by_point[i++].push_back(each);
    }
    std::vector<double> worths = costs_.log_rates(points);
    for (std::size_t i = 0; i < worths.size(); ++i)
      worths[i] = log_gain(as_hoped(std::move(by_point[i]))) - worths[i];
    return worths;
  };
  const int thorough = has_curves_ ? kRoundsWithCurves : kRounds;
  return maximize_acquisition(worth_of, cube_, tried, seeds(random),
                              effort == kThorough ? thorough : 1, random);
}

}  // namespace waypost
