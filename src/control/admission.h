#pragma once

#include "control/trial_launcher.h"
#include "control/trial_source.h"

namespace waypost {

// Decides what runs next: a pending trial, a paused one that the scheduler resumes or replaces by a
// clone, or a new one. It asks as late as it can, when the choice is best informed. The controller
// owns it, and everything that it refers to must outlive it. It is not thread-safe.
class Admission {
 public:
  Admission(Ledger& ledger, const SearchHooks& hooks, RetentionEnforcer& retention,
            const TrialRuns& runs, TrialLauncher& launcher, const Lifecycle& lifecycle,
            RunInBackground background);

  // Starts one trial, or makes one pending. Returns false if nothing can be done for now.
  bool step(Now now);
  // Takes the scheduler's next action, or else creates a trial. Call it when there is capacity that
  // no pending trial wants. Returns false if nothing can be done for now.
  bool admit();
  // Call this when a command has changed the space or the number of samples, or reopened a trial.
  void reload_source() { source_.emplace(ledger_, background_); }
  InformedSampler& sampler() { return source_->sampler(); }
  Budget budget_left() const;

  SchedulerContext scheduler_context() const;
  // Returns nothing if there is no limit.
  std::optional<std::size_t> total_trials() const;
  // Returns how many trials could be created now, or nothing if there is no limit.
  std::optional<std::size_t> creatable_trials() const;
  bool has_uncreated_trials() const;
  // Returns false while the user has paused or stopped the whole search.
  bool is_admitting() const { return state_.amendments().admitting != Value(false); }
  bool waits_for_searcher() const { return searcher_ == Searcher::kDeclined && may_create(); }
  bool waits_for_sampler() const { return is_source(TrialSource::Readiness::kDeciding); }
  bool is_over_budget() const { return is_source(TrialSource::Readiness::kOverBudget); }
  // Returns whether it depends on unfinished writes if max_bytes has room for a new trial.
  bool waits_for_writes() const;
  bool waits_for_user_scheduler() const { return hooks_.choose && is_admitting(); }

 private:
  // What a searcher of the user's own last answered.
  enum class Searcher : std::uint8_t { kSuggested, kDeclined, kFinished };

  bool may_create() const;
  bool is_source(TrialSource::Readiness readiness) const {
    return readiness_ == readiness && may_create();
  }
  bool step_with_user_scheduler(Now now);
  bool give_up_paused_trial(const SchedulerContext& context);
  bool apply_action(const SchedulerAction& action);
  bool clone_from(const Trial& trial, const ResultRef& result);
  bool create_trial();
  bool is_space_exhausted(const Value& proposal) const;
  void note_convergence();
  void name_trial(fact::Created& created) const;

  Ledger& ledger_;
  const ExperimentState& state_;
  const SearchHooks& hooks_;
  RetentionEnforcer& retention_;
  const TrialRuns& runs_;
  TrialLauncher& launcher_;
  const Lifecycle& lifecycle_;
  RunInBackground background_;
  std::optional<TrialSource> source_;  // Never empty. It is optional so that it can be replaced.
  Searcher searcher_ = Searcher::kSuggested;
  bool has_converged_ = false;
  TrialSource::Readiness readiness_ = TrialSource::Readiness::kReady;  // As of the last attempt.
};

}  // namespace waypost
