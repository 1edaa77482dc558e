#include "control/trial_speeds.h"

#include <algorithm>
#include <bit>

namespace waypost {
namespace {

// An iteration counts as one batch of this size, which any number of ranks divides finely.
// Iterations are thereby taken to be equal amounts of work.
constexpr std::size_t kIterationSamples = 1U << 20U;
constexpr double kShortestIteration = 1e-6;
constexpr std::size_t kFitsPerPlan = 8;
constexpr double kRefitSeconds = 30;

}  // namespace

void TrialSpeeds::on_started(const Trial& trial, double now) {
  Record& record = records_[trial.index];
  record.started_at = now;
  record.nodes = 1;
  record.earlier_seconds = trial.attempt.start_seconds;
  // A first start costs about what a restart will.
  if (!record.stopped_at) record.stopped_at = now;
}

// A restart is timed from the order to leave until the trial trains again, as its `track` shows.
void TrialSpeeds::on_training(Record& record, double now) {
  if (!record.stopped_at) return;
  const double stood = std::max(0.0, now - *std::exchange(record.stopped_at, std::nullopt));
  record.restart_seconds = usual_restart_seconds_ =
      (stood + record.restart_seconds.value_or(stood)) / 2;
}

void TrialSpeeds::observe(const Trial& trial, const Event& event, double now) {
  Record& record = records_[trial.index];
  if (std::holds_alternative<event::Tracking>(event)) on_training(record, now);
  if (const auto* placed = std::get_if<event::Placed>(&event)) record.nodes = placed->nodes;
  if (const auto* profiled = std::get_if<event::Profiled>(&event)) {
    const std::size_t sizes = profiled->profile.timings.size();
    if (sizes == 0) return;
    // Early timings are few, so they are taken again sooner.
    const double interval = std::min(kRefitSeconds, record.fitted_at - record.started_at);
    if (!record.profile || sizes != record.profile->timings.size() ||
        now - record.fitted_at >= interval) {
      mark_stale(trial.index);
    }
    record.profile = profiled->profile;
  }
  const auto* reported = std::get_if<event::Reported>(&event);
  // The first iteration of an attempt includes setting up.
  if (reported == nullptr || record.profile || trial.iteration == trial.attempt.start_iteration)
    return;
  on_training(record, now - 2 * reported->seconds);
  Mean& mean = record.iterations[{record.nodes, trial.workers}];
  mean.sum += std::max(reported->seconds, kShortestIteration);
  if (std::has_single_bit(++mean.count)) mark_stale(trial.index);
}

void TrialSpeeds::mark_stale(std::size_t trial) {
  if (std::ranges::find(stale_, trial) == stale_.end()) stale_.push_back(trial);
}

void TrialSpeeds::refit_some(double now) {
  for (std::size_t left = kFitsPerPlan; left > 0 && !stale_.empty(); stale_.pop_front()) {
    const auto found = records_.find(stale_.front());
    if (found == records_.end()) continue;
    refit(found->second);
    found->second.fitted_at = now;
    --left;
  }
}

void TrialSpeeds::refit(Record& record) {
  JobProfile timed{.batches = {kIterationSamples, kIterationSamples}};
  for (const auto& [placement, mean] : record.iterations) {
    const auto [nodes, ranks] = placement;
    timed.timings.push_back({{nodes, ranks},
                             static_cast<double>(kIterationSamples) / static_cast<double>(ranks),
                             mean.sum / static_cast<double>(mean.count)});
  }
  usual_curve_ = record.curve =
      std::make_shared<Curve>(Curve{Goodput(record.profile.value_or(timed))});
}

std::function<double(std::size_t)> TrialSpeeds::goodput_of(const Trial& trial,
                                                           const Claimant& claim) const {
  const auto found = records_.find(trial.index);
  const Record* record = found != records_.end() ? &found->second : nullptr;
  return [curve = record != nullptr && record->curve ? record->curve : usual_curve_,
          current = Placement{record != nullptr ? record->nodes : 1, claim.current},
          ranks_per_node = claim.ranks_per_node](std::size_t ranks) {
    if (!curve) return static_cast<double>(ranks);
    const std::size_t nodes =
        ranks == current.ranks ? current.nodes : 1 + (ranks - 1) / ranks_per_node;
    const auto [known, is_new] = curve->by_placement.try_emplace({nodes, ranks});
    if (is_new) known->second = curve->goodput.best({nodes, ranks});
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
