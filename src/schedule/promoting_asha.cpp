#include "schedule/promoting_asha.h"

#include <algorithm>

namespace waypost {

PromotingAsha::PromotingAsha(AshaOptions options, Objective objective, const Random& random)
    : Scheduler({.time_attr = options.time_attr, .max_t = options.max_t}),
      options_(std::move(options)),
      objective_(std::move(objective)),
      ladder_(options_, random) {
  for (const std::vector<double>& times : ladder_.rung_times()) {
    // Nobody waits at a rung that is also the end.
    rungs_.emplace_back(std::ranges::lower_bound(times, options_.max_t) - times.begin());
  }
}

std::size_t PromotingAsha::rungs_reached(const ReportedResult& result) const {
  const std::optional<double> time = time_of(result);
  if (!time || !result.number(objective_.metric)) return 0;
  const std::size_t bracket = ladder_.bracket_of(result.trial());
  const std::vector<double>& times = ladder_.rung_times()[bracket];
  const auto reached = std::ranges::upper_bound(times, *time) - times.begin();
  return std::min(static_cast<std::size_t>(reached), rungs_[bracket].size());
}

PromotingAsha::Rank PromotingAsha::rank_of(const ReportedResult& result) const {
  return {Score(result.number(objective_.metric), objective_.mode),
          -static_cast<std::int64_t>(result.trial())};
}

std::size_t PromotingAsha::quota(std::size_t arrivals) const {
  return static_cast<std::size_t>(static_cast<double>(arrivals) / options_.reduction_factor);
}

bool PromotingAsha::would_be_on_top(const Rung& rung, const Rank& rank) const {
  if (rank.first == Score()) return false;
  if (quota(rung.top.size() + rung.rest.size() + 1) > rung.top.size()) {
    return rung.rest.empty() || rank > *rung.rest.rbegin();
  }
  return !rung.top.empty() && rank > *rung.top.begin();
}

Decision PromotingAsha::decide(const ReportedResult& result,
                               const SchedulerContext& /*context*/) const {
  const std::optional<double> time = time_of(result);
  if (time && *time >= options_.max_t) {
    return options_.stop_last_trials ? Decision::kStop : Decision::kContinue;
  }
  if (!is_live(result.trial())) return Decision::kContinue;
  const Place& place = places_.at(result.trial());
  const std::vector<Rung>& rungs = rungs_[ladder_.bracket_of(result.trial())];
  bool goes_on = true;
  if (const std::size_t reached = rungs_reached(result); reached > place.rungs_reached) {
    goes_on = would_be_on_top(rungs[reached - 1], rank_of(result));
  } else if (place.waiting_as) {
    // It could not pause when it arrived.
    goes_on = rungs[place.rungs_reached - 1].top.contains(*place.waiting_as);
  }
  return goes_on ? Decision::kContinue : Decision::kPause;
}

void PromotingAsha::on_result(const ReportedResult& result) {
  const std::size_t reached = rungs_reached(result);
  Place& place = places_.at(result.trial());
  if (reached <= place.rungs_reached) return;
  stop_waiting(result.trial());
  place.rungs_reached = reached;
  Rung& rung = rungs_[ladder_.bracket_of(result.trial())][reached - 1];
  const Rank rank = rank_of(result);
  if (!would_be_on_top(rung, rank)) {
    place.waiting_as = rank;
    rung.waiting.insert(rank);
  }
  if (rung.rest.contains(rank)) return;  // A trial that was restarted got the same score again.
  rung.top.insert(rank);
  rung.rest.insert(rung.top.extract(rung.top.begin()));
  while (rung.top.size() < quota(rung.top.size() + rung.rest.size())) {
    rung.top.insert(rung.rest.extract(std::prev(rung.rest.end())));
  }
}

void PromotingAsha::stop_waiting(std::size_t trial) {
  Place& place = places_.at(trial);
  if (!place.waiting_as) return;
  rungs_[ladder_.bracket_of(trial)][place.rungs_reached - 1].waiting.erase(*place.waiting_as);
  place.waiting_as.reset();
}

void PromotingAsha::on_removed(std::size_t trial) {
  stop_waiting(trial);
  places_.erase(trial);
}

// The highest rung first. At the last call, a rung too small for a quota gives up its best.
std::optional<std::size_t> PromotingAsha::promotable(const SchedulerContext& context,
                                                     bool last_call) const {
  for (const std::vector<Rung>& rungs : rungs_) {
    for (std::size_t level = rungs.size(); level-- > 0;) {
      const Rung& rung = rungs[level];
      for (const Rank& rank : rung.waiting) {
        const bool is_sole_hope = last_call && rung.top.empty() && rank == *rung.rest.rbegin();
        if (rank.first == Score() || !(rung.top.contains(rank) || is_sole_hope)) break;
        const auto trial = static_cast<std::size_t>(-rank.second);
        if (is_paused(trial) && context.may_resume(trial)) return trial;
      }
    }
  }
  return std::nullopt;
}

std::optional<SchedulerAction> PromotingAsha::next(const SchedulerContext& context) const {
  const bool last_call = !context.more_trials && !any_running();
  for (const bool lenient : {false, last_call}) {
    if (const auto trial = promotable(context, lenient))
      return SchedulerAction{SchedulerAction::Kind::kResume, *trial};
  }
  for (auto it = paused().begin(); last_call && it != paused().end(); ++it) {
    if (context.may_resume(it->first))
      return SchedulerAction{SchedulerAction::Kind::kStop, it->first};
  }
  return std::nullopt;
}

}  // namespace waypost
