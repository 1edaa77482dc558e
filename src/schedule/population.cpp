#include "schedule/population.h"

#include <algorithm>
#include <span>

#include "schedule/options.h"

namespace waypost {

Population::Population(const Value& description, Objective objective, const Random& random)
    : Scheduler({.clones = true,
                 .time_attr = description.at("time_attr").string(),
                 .first_ranking = std::max(option_above(description, "perturbation_interval", 0),
                                           option_within(description, "burn_in_period", 0))}),
      perturbation_interval_(description.at("perturbation_interval").number()),
      burn_in_period_(description.at("burn_in_period").number()),
      quantile_fraction_(option_within(description, "quantile_fraction", 0, 0.5)),
      synchronous_(description.at("synch").boolean()),
      objective_(std::move(objective)),
      random_(random),
      next_round_time_(*traits().first_ranking) {}

// Only a result with a saved state is ranked, so a donor's score and checkpoint go together.
std::optional<Population::RankedResult> Population::ranked_result_if_due(
    const ReportedResult& result) const {
  const auto member = members_.find(result.trial());
  const std::optional<double> time = time_of(result);
  const std::optional<double> value = result.number(objective_.metric);
  if (member == members_.end() || !value || !result.can_pause() || !(time >= burn_in_period_)) {
    return std::nullopt;
  }
  const std::optional<RankedResult>& start = member->second.start;
  if (*time <
      (synchronous_ ? next_round_time_ : (start ? start->time : 0) + perturbation_interval_)) {
    return std::nullopt;
  }
  return RankedResult{result.ref(), *time, Score(value, objective_.mode)};
}

std::vector<Population::RankedResult> Population::ranking(
    const std::optional<RankedResult>& newest) const {
  std::vector<RankedResult> ranked;
  for (const auto& [trial, member] : members_) {
    const auto& ranked_result = newest && newest->ref.trial == trial ? newest : member.ranked;
    if (ranked_result) ranked.push_back(*ranked_result);
  }
  std::ranges::stable_sort(ranked, {}, &RankedResult::score);
  return ranked;
}

std::optional<Population::RankedResult> Population::donor_for(
    const RankedResult& own, const std::vector<RankedResult>& ranked) const {
  const double share = std::ceil(static_cast<double>(ranked.size()) * quantile_fraction_);
  const std::size_t quantile_size = std::min(static_cast<std::size_t>(share), ranked.size() / 2);
  const std::span all(ranked);
  const auto is_own = [&](const RankedResult& each) { return each.ref.trial == own.ref.trial; };
  if (std::ranges::none_of(all.first(quantile_size), is_own)) return std::nullopt;
  std::span top = all.last(quantile_size);
  // A trial whose score is NaN or infinite is never a donor.
  while (!top.empty() && top.front().score == Score()) top = top.subspan(1);
  if (top.empty()) return std::nullopt;
  const auto& [trial, generation, iteration] = own.ref;
  return top[random_.fork(trial).fork(generation).fork(iteration).below(top.size())];
}

Decision Population::decide(const ReportedResult& result, const SchedulerContext& context) const {
  const std::optional<RankedResult> own = ranked_result_if_due(result);
  if (!own) return Decision::kContinue;
  const bool others_wait =
      context.more_trials || std::ranges::any_of(paused(), [&](const auto& each) {
        return context.may_resume(each.first);
      });
  return synchronous_ || others_wait || donor_for(*own, ranking(own)) ? Decision::kPause
                                                                      : Decision::kContinue;
}

void Population::on_result(const ReportedResult& result) {
  const std::optional<RankedResult> own = ranked_result_if_due(result);
  if (!own) return;
  Member& member = members_.at(result.trial());
  member.config = result.config();
  if (member.start) on_interval(*member.start, *own, member.config);
  member.ranked = member.start = own;
  if (!synchronous_ && is_paused(result.trial())) member.donor = donor_for(*own, ranking({}));
}

void Population::advance(std::size_t /*group*/) {
  const std::vector<RankedResult> ranked = ranking({});
  next_round_time_ += perturbation_interval_;
  for (const RankedResult& own : ranked) {
    members_.at(own.ref.trial).donor = donor_for(own, ranked);
    released_.insert(own.ref.trial);
    next_round_time_ = std::max(next_round_time_, own.time);
  }
}

void Population::on_resumed(std::size_t trial, ResumeKind kind) {
  Member& member = members_.at(trial);
  if (kind == ResumeKind::kAsClone) member.start = member.donor;
  member.donor.reset();
  released_.erase(trial);
}

void Population::on_removed(std::size_t trial) {
  members_.erase(trial);
  released_.erase(trial);
}

// New trials get a slot first, and then the paused trial that has trained least.
std::optional<SchedulerAction> Population::next(const SchedulerContext& context) const {
  if (context.more_trials || paused().empty()) return std::nullopt;
  if (synchronous_ && released_.empty()) {
    return any_running() ? std::nullopt
                         : std::optional(SchedulerAction{SchedulerAction::Kind::kAdvance});
  }
  const Member* chosen = nullptr;
  for (const auto& [trial, pause_order] : paused()) {
    const Member& member = members_.at(trial);
    if (!context.may_resume(trial) || (synchronous_ && !released_.contains(trial))) continue;
    if (!member.ranked) {
      fail(ErrorKind::kDamaged, "The journal contradicts itself: trial {} paused unranked.", trial);
    }
    if (chosen == nullptr || member.ranked->time < chosen->ranked->time) chosen = &member;
  }
  if (chosen == nullptr) return std::nullopt;
  return SchedulerAction{SchedulerAction::Kind::kResume, chosen->ranked->ref.trial,
                         chosen->donor ? std::optional(chosen->donor->ref) : std::nullopt};
}

std::vector<ResultRef> Population::needs(std::size_t trial) const {
  std::vector<ResultRef> refs;
  for (const auto& [index, member] : members_) {
    if (index == trial && member.ranked) refs.push_back(member.ranked->ref);
    if (member.donor && member.donor->ref.trial == trial) refs.push_back(member.donor->ref);
  }
  return refs;
}

}  // namespace waypost
