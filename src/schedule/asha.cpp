#include "schedule/asha.h"

#include <cmath>

#include "schedule/options.h"

namespace waypost {
namespace {

constexpr double kMaxRungs = 1000;
constexpr std::int64_t kMaxBrackets = 100;

}  // namespace

AshaOptions AshaOptions::from_value(const Value& description) {
  AshaOptions options{.time_attr = description.at("time_attr").string(),
                      .max_t = option_above(description, "max_t", 0),
                      .grace_period = option_above(description, "grace_period", 0),
                      .reduction_factor = option_above(description, "reduction_factor", 1),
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

AshaBrackets::AshaBrackets(const AshaOptions& options, const Random& random)
    : random_(random), rung_times_(options.brackets) {
  for (std::size_t bracket = 0; bracket < rung_times_.size(); ++bracket) {
    for (std::size_t power = bracket;; ++power) {
      const double time =
          options.grace_period * std::pow(options.reduction_factor, static_cast<double>(power));
      if (time > options.max_t * (1 + 1e-12)) break;
      rung_times_[bracket].push_back(time);
    }
  }
}

std::size_t AshaBrackets::bracket_of(std::size_t trial) const {
  if (rung_times_.size() == 1) return 0;
  const auto weight = [this](std::size_t bracket) {
    return std::exp(static_cast<double>(rung_times_[bracket].size()) -
                    static_cast<double>(rung_times_.front().size()));
  };
  double total = 0;
  for (std::size_t bracket = 0; bracket < rung_times_.size(); ++bracket) total += weight(bracket);
  double rest = random_.fork(trial).unit() * total;
  for (std::size_t bracket = 0; bracket < rung_times_.size(); ++bracket) {
    rest -= weight(bracket);
    if (rest < 0) return bracket;
  }
  return 0;
}

AshaScheduler::AshaScheduler(AshaOptions options, Goal goal, const Random& random)
    : Scheduler(
          {.time_attr = options.time_attr, .max_t = options.max_t, .knows_constraints = true}),
      options_(std::move(options)),
      goal_(std::move(goal)),
      brackets_(options_, random) {
  watch_for_divergence(goal_, {options_.grace_period, traits().max_t});
  for (const std::vector<double>& times : brackets_.rung_times()) {
    rungs_.emplace_back(times.size(), Rung{RunningQuantile(1 - 1 / options_.reduction_factor)});
  }
}

std::optional<AshaScheduler::RungEntry> AshaScheduler::new_rung_entry(
    const ReportedResult& result) const {
  const std::optional<double> time = time_of(result);
  if (!time || !result.has_objectives(goal_)) return std::nullopt;
  const std::size_t bracket = brackets_.bracket_of(result.trial());
  const auto recorded = recorded_.find({result.trial(), result.ref().generation});
  for (std::size_t rung = rungs_[bracket].size(); rung-- > 0;) {
    const bool is_recorded = recorded != recorded_.end() && recorded->second[rung];
    if (*time >= brackets_.rung_times()[bracket][rung] && !is_recorded) {
      return RungEntry{bracket, rung, result.standing(goal_, Goal::Unreported::kMet)};
    }
  }
  return std::nullopt;
}

Decision AshaScheduler::decide(const ReportedResult& result,
                               const SchedulerContext& /*context*/) const {
  const std::optional<double> time = time_of(result);
  if (!time || !result.has_objectives(goal_)) return Decision::kContinue;
  if (options_.stop_last_trials && *time >= options_.max_t) return Decision::kStop;
  if (has_diverged(result)) return Decision::kStop;
  const std::optional<RungEntry> entry = new_rung_entry(result);
  return !entry || passes(*entry) ? Decision::kContinue : Decision::kStop;
}

bool AshaScheduler::passes(const RungEntry& entry) const {
  const Rung& rung = rungs_[entry.bracket][entry.rung];
  if (!goal_.is_plain())
    return rung.standings.is_in_top(entry.standing, 1 / options_.reduction_factor);
  return entry.standing.scores.front() >= rung.cutoff.value().value_or(-HUGE_VAL);
}

void AshaScheduler::on_result(const ReportedResult& result) {
  std::optional<RungEntry> entry = new_rung_entry(result);
  if (!entry) return;
  std::vector<Rung>& rungs = rungs_[entry->bracket];
  std::vector<bool>& recorded = recorded_[{result.trial(), result.ref().generation}];
  recorded.resize(rungs.size());
  recorded[entry->rung] = true;
  if (!goal_.is_plain()) {
    rungs[entry->rung].standings.add(std::move(entry->standing));
  } else if (entry->standing.has_scores()) {
    rungs[entry->rung].cutoff.add(entry->standing.scores.front());
  }
}

}  // namespace waypost
