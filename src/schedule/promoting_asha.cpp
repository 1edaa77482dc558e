#include "schedule/promoting_asha.h"

#include <algorithm>

namespace waypost {

PromotingAsha::PromotingAsha(AshaOptions options, Objective objective, const Random& random)
    : Scheduler({.time_attr = options.time_attr, .max_t = options.max_t}),
      options_(std::move(options)),
      objective_(std::move(objective)),
      brackets_(options_, random) {
  watch_for_divergence({.objectives = {objective_}}, {options_.grace_period, traits().max_t});
  for (const std::vector<double>& times : brackets_.rung_times()) {
    // A rung at max_t is left out, because a trial that reaches it has finished.
    rungs_.emplace_back(std::ranges::lower_bound(times, options_.max_t) - times.begin());
  }
}

std::size_t PromotingAsha::rungs_reached(const ReportedResult& result) const {
  const std::optional<double> time = time_of(result);
  if (!time || !result.number(objective_.metric)) return 0;
  const std::size_t bracket = brackets_.bracket_of(result.trial());
  const std::vector<double>& times = brackets_.rung_times()[bracket];
  const auto reached = std::ranges::upper_bound(times, *time) - times.begin();
  return std::min(static_cast<std::size_t>(reached), rungs_[bracket].size());
}

PromotingAsha::Rank PromotingAsha::rank_of(const ReportedResult& result) const {
  return {Score(result.number(objective_.metric), objective_.mode),
          -static_cast<std::int64_t>(result.trial())};
}

std::size_t PromotingAsha::top_size(std::size_t entries) const {
  return static_cast<std::size_t>(static_cast<double>(entries) / options_.reduction_factor);
}

bool PromotingAsha::would_be_in_top(const Rung& rung, const Rank& rank) const {
  if (rank.first == Score()) return false;
  if (top_size(rung.top.size() + rung.rest.size() + 1) > rung.top.size()) {
    return rung.rest.empty() || rank > *rung.rest.rbegin();
  }
  return !rung.top.empty() && rank > *rung.top.begin();
}

Decision PromotingAsha::decide(const ReportedResult& result,
                               const SchedulerContext& /*context*/) const {
  if (has_diverged(result)) return Decision::kStop;
  const std::optional<double> time = time_of(result);
  if (time && *time >= options_.max_t) {
    return options_.stop_last_trials ? Decision::kStop : Decision::kContinue;
  }
  if (!is_live(result.trial())) return Decision::kContinue;
  const Progress& progress = progress_.at(result.trial());
  const std::vector<Rung>& rungs = rungs_[brackets_.bracket_of(result.trial())];
  bool is_promoted = true;
  if (const std::size_t reached = rungs_reached(result); reached > progress.rungs_reached) {
    is_promoted = would_be_in_top(rungs[reached - 1], rank_of(result));
  } else if (progress.waiting_rank) {
    // The trial is running only because it could not pause when it reached the rung.
    is_promoted = rungs[progress.rungs_reached - 1].top.contains(*progress.waiting_rank);
  }
  return is_promoted ? Decision::kContinue : Decision::kPause;
}

void PromotingAsha::on_result(const ReportedResult& result) {
  const std::size_t reached = rungs_reached(result);
  Progress& progress = progress_.at(result.trial());
  if (reached <= progress.rungs_reached) return;
  stop_waiting(result.trial());
  progress.rungs_reached = reached;
  Rung& rung = rungs_[brackets_.bracket_of(result.trial())][reached - 1];
  const Rank rank = rank_of(result);
  if (!would_be_in_top(rung, rank)) {
    progress.waiting_rank = rank;
    rung.waiting.insert(rank);
  }
  if (rung.rest.contains(rank)) return;  // A trial that was restarted got the same score again.
  rung.top.insert(rank);
  rung.rest.insert(rung.top.extract(rung.top.begin()));
  while (rung.top.size() < top_size(rung.top.size() + rung.rest.size())) {
    rung.top.insert(rung.rest.extract(std::prev(rung.rest.end())));
  }
}

void PromotingAsha::stop_waiting(std::size_t trial) {
  Progress& progress = progress_.at(trial);
  if (!progress.waiting_rank) return;
  rungs_[brackets_.bracket_of(trial)][progress.rungs_reached - 1].waiting.erase(
      *progress.waiting_rank);
  progress.waiting_rank.reset();
}

void PromotingAsha::on_removed(std::size_t trial) {
  stop_waiting(trial);
  progress_.erase(trial);
}

// Returns a trial to promote, searching each bracket from its highest rung down.
std::optional<std::size_t> PromotingAsha::promotable(const SchedulerContext& context,
                                                     Eligible eligible) const {
  for (const std::vector<Rung>& rungs : rungs_) {
    for (std::size_t level = rungs.size(); level-- > 0;) {
      const Rung& rung = rungs[level];
      for (const Rank& rank : rung.waiting) {
        const bool is_best_of_small_rung = eligible == Eligible::kTopOrBestOfSmallRung &&
                                           rung.top.empty() && rank == *rung.rest.rbegin();
        if (rank.first == Score() || !(rung.top.contains(rank) || is_best_of_small_rung)) break;
        const auto trial = static_cast<std::size_t>(-rank.second);
        if (is_paused(trial) && context.may_resume(trial)) return trial;
      }
    }
  }
  return std::nullopt;
}

// The weakest trial is the worst of those that have trained least.
std::vector<std::size_t> PromotingAsha::expendable(const SchedulerContext& context) const {
  std::map<std::pair<double, Rank>, std::size_t> ranked;
  for (const auto& [trial, pause_order] : paused()) {
    const Progress& progress = progress_.at(trial);
    if (!progress.waiting_rank || !context.may_resume(trial)) continue;
    const std::vector<double>& times = brackets_.rung_times()[brackets_.bracket_of(trial)];
    const bool has_score = progress.waiting_rank->first != Score();
    ranked[{has_score ? times[progress.rungs_reached - 1] : 0, *progress.waiting_rank}] = trial;
  }
  std::vector<std::size_t> trials;
  trials.reserve(ranked.size());
  for (const auto& [strength, trial] : ranked) trials.push_back(trial);
  return trials;
}

std::optional<SchedulerAction> PromotingAsha::next(const SchedulerContext& context) const {
  if (const auto trial = promotable(context, Eligible::kTopOnly)) {
    return SchedulerAction{SchedulerAction::Kind::kResume, *trial};
  }
  if (context.more_trials || any_running()) return std::nullopt;

  // No further results will come, so a small rung promotes its best trial and the others stop.
  if (const auto trial = promotable(context, Eligible::kTopOrBestOfSmallRung)) {
    return SchedulerAction{SchedulerAction::Kind::kResume, *trial};
  }
  for (const auto& [trial, pause_order] : paused()) {
    if (context.may_resume(trial)) return SchedulerAction{SchedulerAction::Kind::kStop, trial};
  }
  return std::nullopt;
}

}  // namespace waypost
