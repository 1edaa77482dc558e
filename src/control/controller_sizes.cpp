// The controller's part that decides how many ranks each trial has.
#include <algorithm>

#include "control/controller.h"

namespace waypost {
namespace {

// Trials age, and so a restart that did not pay comes to pay, without any event.
constexpr double kReplanSeconds = 0.25;

}  // namespace

// The range may have been narrowed, or the machine be smaller, since the size was asked for.
std::size_t Controller::ranks_for(const Trial& trial, const Resources& each) const {
  const WorkerRange range = state().settings().rank_range();
  if (!trial.wanted_workers) return range.least;
  return std::max(range.least, std::min({*trial.wanted_workers, range.most, pool_.slots_for(each),
                                         pool_.most_ranks()}));
}

void Controller::request_rescale(const Trial& trial) {
  if (demand_owner_ == trial.index) demand_owner_.reset();
  const auto found = runs_.find(trial.index);
  if (found == runs_.end() || !found->second.has_worker()) return;
  const TrialRun& run = found->second;
  Demand wanted{trial.resources.is_null() ? run.grant().resources
                                          : Resources::demand(trial.resources)};
  wanted.ranks = ranks_for(trial, wanted.resources);
  if (pool_.slots_for(wanted.resources) < wanted.ranks) wanted = run.grant();
  rescales_.request(trial.index, run.grant(), std::move(wanted));
  if (run.is_worth_waiting_for()) rescales_.confirm(trial.index);
}

void Controller::resize(const Trial& trial, const Value& amounts) {
  Resources each = Resources::demand(amounts);
  if (pool_.is_cluster()) {
    // A policy shares out the cluster's total, and nodes come and go under it.
    each = pool_.cut_to_a_node(each);
    if (pool_.slots_for(each) < usual_demand_.ranks) {
      ledger_.notify_once("resize", text("Trial {} keeps its resources, since no node has {}.",
                                         trial.id, describe({each})));
      return;
    }
  }
  pool_.require_capacity({each, usual_demand_.ranks});
  Value resources = each.to_value();
  if (resources == (trial.resources.is_null() ? trial.granted : trial.resources)) return;
  ledger_.record(fact::Rescaled{.trial = trial.index, .resources = std::move(resources)});
  request_rescale(trial);
}

void Controller::change_pool(const std::function<void(ResourcePool&)>& change) {
  change(pool_);
  slots_ = pool_.slots_for(usual_demand_.resources);
  demand_owner_.reset();
  is_plan_stale_ = true;
  for (const auto& [index, run] : runs_) {
    if (state().trial(index).wanted_workers) request_rescale(state().trial(index));
  }
}

// Those that have left for another size come before any other.
bool Controller::start_moved(Now now) {
  for (const std::size_t index : rescales_.in_transit()) {
    const Trial& trial = state().trial(index);
    if (trial.status != TrialStatus::kPending) {
      rescales_.forget(index);
    } else if (try_start(trial, now)) {
      return true;
    }
  }
  return false;
}

// The running trials, then as many pending ones as may run beside them.
std::vector<const Trial*> Controller::contenders() const {
  std::vector<const Trial*> trials;
  for (const auto& [index, run] : runs_) {
    if (run.has_worker() || rescales_.has_begun(index)) trials.push_back(&state().trial(index));
  }
  const std::size_t limit = std::min(state().settings().concurrency_limit(), slots_);
  for (const std::size_t index : state().pending()) {
    if (trials.size() >= limit) break;
    if (!runs_.contains(index) || !rescales_.has_begun(index))
      trials.push_back(&state().trial(index));
  }
  return trials;
}

Claimant Controller::claim_of(const Trial& trial) const {
  const WorkerRange range = *state().settings().workers;
  const Resources each =
      trial.resources.is_null() ? usual_demand_.resources : Resources::demand(trial.resources);
  const std::size_t own_slots =
      trial.resources.is_null() ? slots_ : std::max(pool_.slots_for(each), range.least);
  Claimant claim{range.least,
                 std::min({range.most, own_slots, std::max(range.least, pool_.most_ranks())})};
  claim.slots_per_rank = std::min((slots_ + own_slots - 1) / own_slots, slots_ / range.least);
  const auto run = runs_.find(trial.index);
  if (run != runs_.end() && run->second.has_worker()) claim.present = trial.workers;
  if (trial.is_sized_by_hand || rescales_.has_begun(trial.index)) {
    claim.least = claim.most = std::min(ranks_for(trial, each), slots_ / claim.slots_per_rank);
  } else if (claim.present > 0 && !run->second.can_move()) {
    claim.least = claim.most = claim.present;
  }
  return claim;
}

// Work is taken on while it fits at the least size, so trials grow only into what nothing wants.
bool Controller::start_elastic(Now now) {
  if (slots_ < usual_demand_.ranks) return false;
  if (!is_plan_stale_ && now.steady - planned_at_ < kReplanSeconds) return start_planned(now);
  const std::vector<const Trial*> trials = contenders();
  std::vector<Claimant> claims;
  std::size_t needed = usual_demand_.ranks;
  for (const Trial* trial : trials) {
    const Claimant& claim = claims.emplace_back(claim_of(*trial));
    needed += claim.least * claim.slots_per_rank;
  }
  const bool has_room = needed <= slots_ && trials.size() < state().settings().concurrency_limit();
  is_plan_stale_ = has_room && fill_slot();
  if (is_plan_stale_) return true;

  speeds_.refit_some(now.steady);
  for (std::size_t i = 0; i < trials.size(); ++i) {
    claims[i].goodput = speeds_.goodput_of(*trials[i]);
    if (claims[i].present > 0)
      claims[i].kept_by_restart = speeds_.restart_factor_of(*trials[i], now.steady);
  }
  const std::vector<std::size_t> sizes =
      allocate(claims, slots_, *state().settings().elastic_fairness);
  planned_at_ = now.steady;
  planned_starts_.clear();
  for (std::size_t i = 0; i < trials.size() && sizes[i] > 0; ++i) {
    const Trial& trial = *trials[i];
    if (claims[i].present == 0) planned_starts_.push_back(trial.index);
    if (trial.is_sized_by_hand || sizes[i] == trial.wanted_workers.value_or(usual_demand_.ranks))
      continue;
    ledger_.record(fact::Rescaled{trial.index, sizes[i]});
    request_rescale(trial);
  }
  return start_planned(now);
}

// The plan has room for them all, so none is held up by a later one that starts first.
bool Controller::start_planned(Now now) {
  if (at_concurrency_limit()) return false;
  return start_moved(now) || std::ranges::any_of(planned_starts_, [&](std::size_t index) {
           const Trial& trial = state().trial(index);
           if (trial.status != TrialStatus::kPending || !try_start(trial, now)) return false;
           is_plan_stale_ = is_plan_stale_ || trial.status != TrialStatus::kRunning;
           return true;
         });
}

}  // namespace waypost
