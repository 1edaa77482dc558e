#pragma once

#include "control/lifecycle.h"

namespace waypost {

// Works out what each trial asks for, starts it when the pool has that free, and takes the
// resources back when its worker ends. The controller owns it, and everything that it refers to
// must outlive it. It is not thread-safe.
class TrialLauncher {
 public:
  TrialLauncher(Ledger& ledger, const SearchHooks& hooks, ResourcePool& pool, Rescales& rescales,
                RetentionEnforcer& retention, TrialRuns& runs, Lifecycle& lifecycle);

  // Returns true if the pending trial waits no longer: it has started, had nothing left to do, or
  // has failed because it could never fit.
  bool try_start(const Trial& trial, Now now);
  // Tries the trials that have left for other resources, which go before all others. Returns the
  // one that waits no longer, or null.
  const Trial* try_start_rescaled(Now now);
  void release(const Trial& trial, const Grant& grant);

  // Asks a running trial to go on with the ranks and resources that its record now has.
  void request_rescale(const Trial& trial);
  // Records other resources for each rank of the trial, and requests the rescale. Throws if the
  // pool could never hold them.
  void resize(const Trial& trial, const Value& amounts);
  void on_pool_changed();

  // Returns the ranks that the trial should have, if each needs `each`.
  std::size_t ranks_for(const Trial& trial, const Resources& each) const;
  std::size_t running_trials() const { return running_trials_; }
  bool at_concurrency_limit() const;
  // What a new trial asks for, at its fewest ranks. It has no resources if a hook decides them.
  const Demand& default_demand() const { return default_demand_; }
  bool has_capacity_for_new_trial() const;

  // The demand of the trial that is next in line, for explaining a wait.
  const Demand& next_demand() const { return next_demand_; }
  bool next_demand_is_of_one_trial() const { return next_demand_owner_.has_value(); }
  // Notes that the next trial in line has yet to be created.
  void expect_new_trial();
  // Has the next trial's demand worked out again.
  void invalidate_demand() { next_demand_owner_.reset(); }

 private:
  std::optional<Error> update_next_demand(const Trial& trial);
  void fail_unplaceable(const Trial& trial, const Error& error);
  bool may_start_now(const Trial& trial) const;

  Ledger& ledger_;
  const SearchHooks& hooks_;
  ResourcePool& pool_;
  Rescales& rescales_;
  RetentionEnforcer& retention_;
  TrialRuns& runs_;
  Lifecycle& lifecycle_;

  const Demand default_demand_;
  Demand next_demand_;
  // The trial whose own demand next_demand_ is. It spares calling the user's hook at every attempt.
  std::optional<std::size_t> next_demand_owner_;
  std::size_t running_trials_ = 0;
  std::size_t unplaceable_in_a_row_ = 0;
};

}  // namespace waypost
