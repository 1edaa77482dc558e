#include "control/trial_speeds.h"

#include <bit>

#include "schedule/allocation.h"

namespace waypost {
namespace {

// An iteration counts as one batch of this size, which any number of ranks divides finely.
constexpr std::size_t kIterationSamples = 1U << 20U;
constexpr double kShortestIteration = 1e-6;

}  // namespace

void TrialSpeeds::on_started(const Trial& trial, double now) {
  Record& record = records_[trial.index];
  record.started_at = now;
  record.earlier_seconds = trial.attempt.start_seconds;
  // A first start costs about what a restart will.
  if (!record.stopped_at) record.stopped_at = now;
}

void TrialSpeeds::on_training(Record& record, double now) {
  if (!record.stopped_at) return;
  const double stood = std::max(0.0, now - *std::exchange(record.stopped_at, std::nullopt));
  record.restart_seconds = usual_restart_seconds_ =
      (stood + record.restart_seconds.value_or(stood)) / 2;
}

bool TrialSpeeds::observe(const Trial& trial, const Event& event, double now) {
  Record& record = records_[trial.index];
  if (std::holds_alternative<event::Tracking>(event)) {
    on_training(record, now);
    return true;
  }
  if (const auto* profiled = std::get_if<event::Profiled>(&event)) {
    if (profiled->profile.timings.empty()) return false;
    const bool is_first = !std::exchange(record.profile, profiled->profile);
    record.is_stale = true;
    return is_first;
  }
  const auto* reported = std::get_if<event::Reported>(&event);
  if (reported == nullptr || record.profile) return false;
  // The first iteration of an attempt includes setting up.
  if (trial.iteration == trial.attempt.start_iteration) return false;
  on_training(record, now - 2 * reported->seconds);
  Mean& mean = record.iterations[trial.workers];
  mean.sum += std::max(reported->seconds, kShortestIteration);
  record.is_stale = std::has_single_bit(++mean.count) || record.is_stale;
  return mean.count == 1;
}

void TrialSpeeds::refit(Record& record) {
  JobProfile timed{.batches = {kIterationSamples, kIterationSamples}};
  for (const auto& [ranks, mean] : record.iterations) {
    timed.timings.push_back({{1, ranks},
                             static_cast<double>(kIterationSamples) / static_cast<double>(ranks),
                             mean.sum / static_cast<double>(mean.count)});
  }
  usual_curve_ = record.curve =
      std::make_shared<Curve>(Curve{Goodput(record.profile.value_or(timed))});
}

std::function<double(std::size_t)> TrialSpeeds::goodput_of(const Trial& trial) {
  Record& record = records_[trial.index];
  if (std::exchange(record.is_stale, false)) refit(record);
  return [curve = record.curve ? record.curve : usual_curve_](std::size_t ranks) {
    if (!curve) return static_cast<double>(ranks);
    const auto [known, is_new] = curve->by_ranks.try_emplace(ranks);
    if (is_new) known->second = curve->goodput.best({1, ranks});
    return known->second;
  };
}

double TrialSpeeds::restart_factor_of(const Trial& trial, double now) const {
  const Record& record = records_.at(trial.index);
  const double age = record.earlier_seconds + now - record.started_at;
  return restart_factor(age, trial.rescale_count,
                        record.restart_seconds.value_or(usual_restart_seconds_));
}

}  // namespace waypost
