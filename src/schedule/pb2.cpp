#include "schedule/pb2.h"

#include <algorithm>
#include <span>

#include "numeric/gaussian_process.h"
#include "numeric/warp.h"
#include "schedule/options.h"

namespace waypost {
namespace {

// Only the newest intervals are kept. Older ones say little about the present, and the time of a
// fit is cubic in their number.
constexpr std::size_t kMaxIntervals = 128;
constexpr std::size_t kMaxPending = 32;
constexpr std::size_t kCandidates = 500;
// The model's axes should span about 1, and gains change over about this many intervals.
constexpr double kIntervalsPerUnit = 16;

void set_at(Value& config, std::span<const std::string> path, double number) {
  if (path.empty()) {
    config = config.is_integer() ? Value(std::llround(number)) : Value(number);
    return;
  }
  if (!config.is_map()) config = Value::Map();
  Value member = config[path.front()];
  set_at(member, path.subspan(1), number);
  config.set(path.front(), std::move(member));
}

bool is_finite(const Score& score) { return score.signed_value().has_value(); }

}  // namespace

Pb2::Pb2(const Value& description, Objective objective, const Random& random)
    : Population(description, std::move(objective), random),
      perturbation_interval_(description.at("perturbation_interval").number()) {
  read_bounds(description.at("hyperparam_bounds"), {});
  if (bounds_.empty()) refuse("PB2 needs hyperparam_bounds, such as {{'lr': [1e-4, 0.1]}}.");
}

void Pb2::read_bounds(const Value& bounds, std::vector<std::string> path) {
  if (bounds.is_map()) {
    path.emplace_back();
    for (const auto& [key, member] : bounds.map()) {
      path.back() = key;
      read_bounds(member, path);
    }
    return;
  }
  const bool is_pair = bounds.is_list() && bounds.list().size() == 2 &&
                       std::ranges::all_of(bounds.list(), &Value::is_number);
  const double width = is_pair ? bounds.list()[1].number() - bounds.list()[0].number() : 0;
  if (!std::isnormal(width) || width < 0) {
    refuse("The bounds of '{}' must be [lower, upper], not {}.", join(path, "/"), preview(bounds));
  }
  bounds_.push_back({std::move(path), bounds.list()[0].number(), bounds.list()[1].number()});
}

std::optional<std::vector<double>> Pb2::scaled_values(const Value& config) const {
  std::vector<double> values;
  for (const auto& [path, lower, upper] : bounds_) {
    const Value* found = config.is_map() ? config.find_nested(join(path, "/")) : nullptr;
    if (found == nullptr || !found->is_number() || !std::isfinite(found->number())) return {};
    values.push_back((found->number() - lower) / (upper - lower));
  }
  return values;
}

void Pb2::on_interval(const RankedResult& from, const RankedResult& to, const Value& config) {
  const std::optional<std::vector<double>> values = scaled_values(config);
  if (!values || !is_finite(from.score) || !is_finite(to.score) || to.time <= from.time) return;
  const double gain = *to.score.signed_value() - *from.score.signed_value();
  intervals_.push_back({from, *values, gain / (to.time - from.time)});
  if (intervals_.size() > kMaxIntervals) intervals_.pop_front();
}

std::vector<double> Pb2::choose_values(std::size_t trial, Random& random) const {
  const auto draw = [&] {
    std::vector<double> values(bounds_.size());
    for (double& value : values) value = random.unit();
    return values;
  };
  const std::optional<RankedResult>& donor = members().at(trial).donor;
  if (intervals_.empty() || !donor || !is_finite(donor->score)) return draw();

  // A config's gain depends on when it is used and on the score that it starts from, so those are
  // inputs of the model too.
  const auto score_of = [](const Interval& each) { return *each.start.score.signed_value(); };
  const double lowest = score_of(std::ranges::min(intervals_, {}, score_of));
  const double range = score_of(std::ranges::max(intervals_, {}, score_of)) - lowest;
  const auto sample = [&](const RankedResult& start, std::vector<double> values) {
    const double score = std::isnormal(range) ? (*start.score.signed_value() - lowest) / range : 0;
    values.push_back(std::clamp(score, 0.0, 1.0));
    values.push_back(start.time / perturbation_interval_ / kIntervalsPerUnit);
    return GaussianProcess::Sample{.place = std::move(values)};
  };
  std::vector<double> gains;
  for (const Interval& each : intervals_) {
    if (std::isfinite(each.gain)) gains.push_back(each.gain);
  }
  const Warp warp(std::move(gains));
  GaussianProcess::Data data{.is_ordered = std::vector<bool>(bounds_.size() + 2, true)};
  for (const Interval& each : intervals_) {
    data.samples.push_back(sample(each.start, each.values));
    data.samples.back().values = {warp(each.gain)};
  }
  const GaussianProcess::Hyperparameters hyperparameters = GaussianProcess::fit(data);

  // The other members are taken to gain what is expected, so that a clone tries something else.
  std::vector<GaussianProcess::Sample> pending;
  for (const auto& [other, member] : members()) {
    const std::optional<std::vector<double>> values = scaled_values(member.config);
    if (member.donor || !values || !member.start || !is_finite(member.start->score)) continue;
    if (pending.size() < kMaxPending) pending.push_back(sample(*member.start, *values));
  }
  GaussianProcess(data, hyperparameters).complete(pending);
  data.samples.insert(data.samples.end(), pending.begin(), pending.end());

  std::vector<GaussianProcess::Sample> candidates(kCandidates);
  std::ranges::generate(candidates, [&] { return sample(*donor, draw()); });
  const std::vector<GaussianProcess::Estimate> estimates =
      GaussianProcess(data, hyperparameters).predict(candidates);
  const double exploration_weight =
      std::sqrt(0.2 + std::max(0.0, std::log(0.4 * static_cast<double>(intervals_.size()))));
  const auto best = std::ranges::max_element(estimates, {}, [&](const auto& estimate) {
    return estimate.mean + exploration_weight * estimate.deviation;
  });
  std::vector<double> values = candidates[static_cast<std::size_t>(best - estimates.begin())].place;
  values.resize(bounds_.size());
  return values;
}

Value Pb2::explore(std::size_t trial, const Value& config, Random& random,
                   Value::List& /*redraw*/) const {
  const std::vector<double> values = choose_values(trial, random);
  Value explored = config;
  for (std::size_t i = 0; i < bounds_.size(); ++i) {
    set_at(explored, bounds_[i].path, std::lerp(bounds_[i].lower, bounds_[i].upper, values[i]));
  }
  return explored;
}

}  // namespace waypost
