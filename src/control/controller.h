#pragma once

#include <functional>
#include <map>
#include <set>

#include "control/rescales.h"
#include "control/trial_run.h"
#include "control/trial_source.h"
#include "control/trial_speeds.h"
#include "elastic/allocation.h"

namespace waypost {

// What an opening does with the trials that it finds.
struct ResumeChoices {
  bool resume_unfinished = true;
  bool resume_errored = false;
  bool restart_errored = false;
  bool runs_trials = true;  // False if it only takes commands.
};

// Throws if no experiment with these settings could run in that pool.
void check_settings(const Settings& settings, const ResourcePool& pool);

// Events in, facts and commands out. It does no I/O and has no clock or threads of its own.
// Call replay for each stored fact, then open, then handle, tick and start_trials until is_done.
class Controller {
 public:
  Controller(ResourcePool pool, SearchHooks hooks)
      : pool_(std::move(pool)), hooks_(std::move(hooks)) {}
  Controller(Resources machine, SearchHooks hooks)
      : Controller(ResourcePool(std::move(machine)), std::move(hooks)) {}

  void replay(const Fact& fact) { ledger_.replay(fact); }
  void watch(Ledger::Watcher watcher) { ledger_.watch(std::move(watcher)); }
  // `recovered` are checkpoints that were found committed although no fact said so.
  void open(fact::Opened opened, const std::vector<fact::Committed>& recovered,
            const ResumeChoices& choices, Now now);
  void handle(Event event, Now now);
  // Starts what fits, strictly in order, so that no trial starves. Takes at most `max_steps` steps,
  // and returns true if it should be called again without waiting for an event.
  bool start_trials(Now now, std::size_t max_steps = 256);
  // Does what the user's own policies ask: {"stop": trials, "pause": trials, "end": bool}.
  void grant(const Value& requests, Now now);
  // Carries out a user's command once, however often it comes. Returns its answer, or throws.
  Value apply_command(const std::string& id, const Value& command, Now now);
  // For nodes that come and go.
  void change_pool(const std::function<void(ResourcePool&)>& change);
  // Enforces the deadlines. Call it several times a second.
  void tick(Now now);
  // Has each trial save and leave, and halts when the exit deadline has passed.
  void drain(Now now);
  // Kills the workers and lets the writes finish. Unfinished trials can be resumed later.
  void halt();
  bool is_done() const;
  void close(Now now) { ledger_.record(fact::Closed{now.wall}); }

  Effects take_effects() { return ledger_.take_effects(); }
  const ExperimentState& state() const { return ledger_.state(); }
  std::shared_ptr<const ExperimentState> shared_state() const { return ledger_.shared_state(); }

  const Ledger& ledger() const { return ledger_; }

  std::optional<std::size_t> total_trials() const;
  std::vector<std::size_t> active_trials() const;
  // Why the next trial has not started. Empty if there is none.
  std::string waiting_reason() const;
  Shortage shortage() const;

 private:
  SchedulerContext scheduler_context() const;
  bool has_uncreated_trials() const { return source_->remaining() != 0U && !searcher_is_done_; }
  bool is_admitting() const { return state().amendments().admitting != Value(false); }
  bool at_concurrency_limit() const;
  bool may_create() const;
  bool start_next(Now now);
  bool start_chosen(Now now);
  bool fill_slot();
  bool take_step(const SchedulerAction& step);
  bool clone_from(const Trial& trial, const ResultRef& donor);
  bool create_trial();
  void name_trial(fact::Created& created) const;
  void stop_trial(const Trial& trial, Now now);
  bool try_start(const Trial& trial, Now now);
  std::optional<Error> read_demand(const Trial& trial);
  void after_failure(const Trial& trial);
  void notice_standstill(Now now);

  std::size_t ranks_for(const Trial& trial, const Resources& each) const;
  void request_rescale(const Trial& trial);
  void resize(const Trial& trial, const Value& amounts);
  bool start_moved(Now now);
  std::vector<const Trial*> contenders() const;
  Claimant claim_of(const Trial& trial) const;
  bool start_elastic(Now now);
  bool start_planned(Now now);

  Ledger ledger_;
  ResourcePool pool_;
  Rescales rescales_{pool_};
  SearchHooks hooks_;
  // These three from the opening on.
  std::optional<RetentionEnforcer> retention_;
  std::optional<RunContext> context_;
  std::optional<TrialSource> source_;
  Demand usual_demand_;                      // Nothing, if hooks_ decides demands.
  Demand demand_;                            // Of the first waiting trial.
  std::optional<std::size_t> demand_owner_;  // Which that is.
  std::map<std::size_t, TrialRun> runs_;
  std::size_t workers_ = 0;
  std::size_t unplaceable_in_a_row_ = 0;
  bool runs_trials_ = true;
  bool halted_ = false;
  bool searcher_is_done_ = false;
  bool searcher_declined_ = false;  // When it was last asked.
  bool ending_ = false;             // A policy has ended the search.
  bool exhausted_ = false;          // Nothing runs, and nothing can start.
  double opened_at_ = 0;            // This and the next four are steady times.
  std::optional<double> draining_since_;
  std::optional<double> linger_until_;
  std::optional<double> idle_since_;
  std::map<std::size_t, double> stopping_since_;  // Running trials that the user has stopped.

  // For an elastic scheduler.
  TrialSpeeds speeds_;
  std::size_t slots_ = 0;  // How many usual ranks the pool holds.
  std::vector<std::size_t> planned_starts_;
  double planned_at_ = 0;
  bool is_plan_stale_ = true;
};

}  // namespace waypost
