#include "schedule/asha.h"

#include <cmath>

#include "base/json.h"

namespace waypost {
namespace {

constexpr double kMaxRungs = 1000;
constexpr std::int64_t kMaxBrackets = 100;

double above(const Value& description, std::string_view name, double floor) {
  const Value& value = description.at(name);
  if (!value.is_number() || !std::isfinite(value.number()) || value.number() <= floor) {
    refuse("ASHA's {} must be a number above {}, not {}.", name, floor, preview(value));
  }
  return value.number();
}

}  // namespace

AshaOptions AshaOptions::from_value(const Value& description) {
  AshaOptions options{.time_attr = description.at("time_attr").string(),
                      .max_t = above(description, "max_t", 0),
                      .grace_period = above(description, "grace_period", 0),
                      .reduction_factor = above(description, "reduction_factor", 1),
                      .stop_last_trials = description.at("stop_last_trials").boolean()};
  if (options.grace_period > options.max_t) {
    refuse("ASHA's grace_period ({}) must not exceed max_t ({}).", options.grace_period,
           options.max_t);
  }
  if (std::log(options.max_t / options.grace_period) / std::log(options.reduction_factor) >
      kMaxRungs) {
    refuse("ASHA would have more than {} rungs. Raise reduction_factor.", kMaxRungs);
  }
  const Value& brackets = description.at("brackets");
  if (!brackets.is_integer() || brackets.integer() < 1 || brackets.integer() > kMaxBrackets) {
    refuse("ASHA's brackets must be from 1 to {}, not {}.", kMaxBrackets, preview(brackets));
  }
  options.brackets = brackets.count();
  return options;
}

AshaScheduler::AshaScheduler(AshaOptions options, Objective objective, const Random& random)
    : options_(std::move(options)),
      objective_(std::move(objective)),
      random_(random),
      brackets_(options_.brackets) {
  for (std::size_t bracket = 0; bracket < brackets_.size(); ++bracket) {
    for (std::size_t power = bracket;; ++power) {
      const double time =
          options_.grace_period * std::pow(options_.reduction_factor, static_cast<double>(power));
      if (time > options_.max_t * (1 + 1e-12)) break;
      brackets_[bracket].push_back({time, RunningQuantile(1 - 1 / options_.reduction_factor)});
    }
  }
}

std::size_t AshaScheduler::bracket_of(std::size_t trial) const {
  if (brackets_.size() == 1) return 0;
  const auto weight = [this](std::size_t bracket) {
    return std::exp(static_cast<double>(brackets_[bracket].size()) -
                    static_cast<double>(brackets_.front().size()));
  };
  double total = 0;
  for (std::size_t bracket = 0; bracket < brackets_.size(); ++bracket) total += weight(bracket);
  double rest = random_.fork(trial).unit() * total;
  for (std::size_t bracket = 0; bracket < brackets_.size(); ++bracket) {
    rest -= weight(bracket);
    if (rest < 0) return bracket;
  }
  return 0;
}

std::optional<AshaScheduler::Arrival> AshaScheduler::arrival(const Observation& result) const {
  const std::optional<double> time = result.number(options_.time_attr);
  const std::optional<double> value = result.number(objective_.metric);
  if (!time || !value) return std::nullopt;
  const std::size_t bracket = bracket_of(result.trial());
  const auto recorded = recorded_.find({result.trial(), result.generation()});
  for (std::size_t rung = brackets_[bracket].size(); rung-- > 0;) {
    const bool is_recorded = recorded != recorded_.end() && recorded->second[rung];
    if (*time >= brackets_[bracket][rung].time && !is_recorded) {
      return Arrival{bracket, rung, Score(value, objective_.mode)};
    }
  }
  return std::nullopt;
}

Decision AshaScheduler::judge(const Observation& result) const {
  const std::optional<double> time = result.number(options_.time_attr);
  if (!time || !result.number(objective_.metric)) return Decision::kContinue;
  if (options_.stop_last_trials && *time >= options_.max_t) return Decision::kStop;
  const std::optional<Arrival> at = arrival(result);
  if (!at) return Decision::kContinue;
  const std::optional<double> score = at->score.signed_value();
  const std::optional<double> cutoff = brackets_[at->bracket][at->rung].cutoff.value();
  return score && cutoff && *score < *cutoff ? Decision::kStop : Decision::kContinue;
}

void AshaScheduler::observe(const Observation& result) {
  const std::optional<Arrival> at = arrival(result);
  if (!at) return;
  std::vector<Rung>& rungs = brackets_[at->bracket];
  std::vector<bool>& recorded = recorded_[{result.trial(), result.generation()}];
  recorded.resize(rungs.size());
  recorded[at->rung] = true;
  if (const std::optional<double> score = at->score.signed_value()) {
    rungs[at->rung].cutoff.add(*score);
  }
}

}  // namespace waypost
