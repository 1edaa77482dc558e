#include "control/trial_launcher.h"

#include <algorithm>

namespace waypost {
namespace {

// A search without a limit on trials ends after this many in a row that could never start.
constexpr std::size_t kMaxUnplaceable = 100;

// Returns whether a resumed trial would only end at once.
bool has_nothing_left(const Trial& trial) {
  const TrialCheckpoint* newest = trial.resume_point();
  return newest != nullptr &&
         (newest->final || newest->iteration >= trial.stop_iteration.value_or(SIZE_MAX));
}

}  // namespace

TrialLauncher::TrialLauncher(Ledger& ledger, const SearchHooks& hooks, ResourcePool& pool,
                             Rescales& rescales, RetentionEnforcer& retention, TrialRuns& runs,
                             Lifecycle& lifecycle)
    : ledger_(ledger),
      hooks_(hooks),
      pool_(pool),
      rescales_(rescales),
      retention_(retention),
      runs_(runs),
      lifecycle_(lifecycle),
      default_demand_{ledger.settings().resources.value_or(Resources()),
                      ledger.settings().rank_range().least},
      next_demand_(default_demand_) {}

bool TrialLauncher::try_start(const Trial& trial, Now now) {
  const TrialRun* earlier = runs_.find(trial.index);
  if (earlier != nullptr && (!earlier->can_start_again() || trial.stop_iteration)) return false;
  if (has_nothing_left(trial)) {
    ledger_.record(fact::Finished{trial.index});
    retention_.apply(trial);
    return true;
  }
  if (const std::optional<Error> error = update_next_demand(trial)) {
    fail_unplaceable(trial, *error);
    return true;
  }
  unplaceable_in_a_row_ = 0;
  if (!may_start_now(trial)) return false;
  rescales_.forget(trial.index);
  runs_.start(trial, pool_.acquire(next_demand_), now);
  invalidate_demand();
  ++running_trials_;
  return true;
}

// Returns why the trial can never start, if it cannot.
std::optional<Error> TrialLauncher::update_next_demand(const Trial& trial) {
  if (next_demand_owner_ == trial.index) return std::nullopt;
  next_demand_ = default_demand_;
  if (trial.resources.is_null() && !hooks_.resources_for) {
    next_demand_.ranks = ranks_for(trial, next_demand_.resources);
    return std::nullopt;
  }
  const Value amounts =
      trial.resources.is_null() ? hooks_.resources_for(trial.config()) : trial.resources;
  return error_of([&] {
    next_demand_.resources = Resources::demand(amounts);
    next_demand_.ranks = ranks_for(trial, next_demand_.resources);
    if (!pool_.may_grow_for(next_demand_)) pool_.require_capacity(next_demand_);
    next_demand_owner_ = trial.index;
  });
}

void TrialLauncher::fail_unplaceable(const Trial& trial, const Error& error) {
  fail_trial(ledger_, trial, engine_failure(error), Retry::kNever);
  lifecycle_.halt_if_fatal(trial);
  if (++unplaceable_in_a_row_ < kMaxUnplaceable || ledger_.settings().num_samples) return;
  ledger_.notify(
      text("{} trials in a row could never start, so the search ends.", kMaxUnplaceable));
  lifecycle_.halt();
}

// Trials that are being rescaled keep their claim on the resources and on the concurrency limit.
bool TrialLauncher::may_start_now(const Trial& trial) const {
  if (rescales_.has_begun(trial.index)) return pool_.fits(next_demand_);
  return rescales_.leaves_capacity_for(next_demand_) &&
         running_trials_ + rescales_.in_transit().size() < ledger_.settings().concurrency_limit();
}

const Trial* TrialLauncher::try_start_rescaled(Now now) {
  for (const std::size_t index : rescales_.in_transit()) {
    const Trial& trial = ledger_.state().trial(index);
    if (trial.status != TrialStatus::kPending) {
      rescales_.forget(index);
    } else if (try_start(trial, now)) {
      return &trial;
    }
  }
  return nullptr;
}

void TrialLauncher::release(const Trial& trial, const Grant& grant) {
  pool_.release(grant);
  rescales_.on_worker_ended(trial.index);
  --running_trials_;
}

// The range may have been narrowed, or the machine be smaller, since the size was asked for.
std::size_t TrialLauncher::ranks_for(const Trial& trial, const Resources& each) const {
  const WorkerRange range = ledger_.settings().rank_range();
  if (!trial.wanted_workers) return range.least;
  return std::max(range.least, std::min({*trial.wanted_workers, range.most, pool_.slots_for(each),
                                         pool_.most_ranks()}));
}

void TrialLauncher::request_rescale(const Trial& trial) {
  if (next_demand_owner_ == trial.index) invalidate_demand();
  const TrialRun* run = runs_.find(trial.index);
  if (run == nullptr || !run->has_worker()) return;
  Demand wanted{trial.resources.is_null() ? run->grant().resources
                                          : Resources::demand(trial.resources)};
  wanted.ranks = ranks_for(trial, wanted.resources);
  if (pool_.slots_for(wanted.resources) < wanted.ranks) wanted = run->grant();
  rescales_.request(trial.index, run->grant(), std::move(wanted));
  if (run->can_save()) rescales_.confirm(trial.index);
}

void TrialLauncher::resize(const Trial& trial, const Value& amounts) {
  Resources each = Resources::demand(amounts);
  if (pool_.is_cluster()) {
    // A policy shares out the cluster's total, which no single node need have.
    each = pool_.clamp_to_largest_node(each);
    if (pool_.slots_for(each) < default_demand_.ranks) {
      ledger_.notify_once("resize", text("Trial {} keeps its resources, since no node has {}.",
                                         trial.id, describe({each})));
      return;
    }
  }
  pool_.require_capacity({each, default_demand_.ranks});
  Value resources = each.to_value();
  if (resources == (trial.resources.is_null() ? trial.granted : trial.resources)) return;
  ledger_.record(fact::Rescaled{.trial = trial.index, .resources = std::move(resources)});
  request_rescale(trial);
}

void TrialLauncher::on_pool_changed() {
  invalidate_demand();
  for (const auto& [index, run] : runs_) {
    const Trial& trial = ledger_.state().trial(index);
    if (trial.wanted_workers) request_rescale(trial);
  }
}

bool TrialLauncher::at_concurrency_limit() const {
  return running_trials_ >= ledger_.settings().concurrency_limit();
}

bool TrialLauncher::has_capacity_for_new_trial() const {
  return rescales_.leaves_capacity_for(default_demand_);
}

void TrialLauncher::expect_new_trial() {
  next_demand_ = default_demand_;
  invalidate_demand();
}

}  // namespace waypost
