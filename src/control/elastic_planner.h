#pragma once

#include "control/admission.h"
#include "control/trial_speeds.h"
#include "elastic/allocation.h"

namespace waypost {

// Shares the pool among the trials of an elastic scheduler, by their measured speeds. It admits
// trials while they fit at their fewest ranks, so trials grow only into what no other trial wants.
// The controller owns it, and everything that it refers to must outlive it. It is not thread-safe.
class ElasticPlanner {
 public:
  ElasticPlanner(Ledger& ledger, const ResourcePool& pool, const Rescales& rescales,
                 const TrialRuns& runs, TrialLauncher& launcher, Admission& admission);

  // Takes the place of Admission::step: admits or starts one trial, and plans again if that is due.
  // Returns false if nothing can be done for now.
  bool step(Now now);

  void before_event(const Trial& trial, const Event& event, Now now) {
    speeds_.observe(trial, event, now.steady);
  }
  void on_rescale_begun(const Trial& trial, Now now) { speeds_.on_leaving(trial, now.steady); }
  void forget(const Trial& trial) { speeds_.forget(trial.index); }
  void on_pool_changed();
  void invalidate_plan() { is_plan_stale_ = true; }

 private:
  std::vector<const Trial*> contenders() const;
  Claimant claim_of(const Trial& trial) const;
  void plan(const std::vector<const Trial*>& trials, std::vector<Claimant> claims, Now now);
  bool start_planned(Now now);

  Ledger& ledger_;
  const ResourcePool& pool_;
  const Rescales& rescales_;
  const TrialRuns& runs_;
  TrialLauncher& launcher_;
  Admission& admission_;

  TrialSpeeds speeds_;
  std::size_t slots_;  // How many ranks of the default demand the pool holds.
  NodeResources largest_node_;
  std::vector<std::size_t> planned_starts_;  // The trials in the plan that had no worker.
  double planned_at_ = 0;
  bool is_plan_stale_ = true;
};

}  // namespace waypost
