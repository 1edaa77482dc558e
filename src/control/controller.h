#pragma once

#include <functional>
#include <map>
#include <set>

#include "control/trial_run.h"
#include "search/space.h"

namespace waypost {

// The parts of a search that are the user's own functions. Either may be empty, and may throw.
struct SearchHooks {
  std::function<Value(const Value& config)> compute_config;  // Fills in each "$computed".
  std::function<Value(const Value& config)> resources_for;
};

// What an opening does with the trials that it finds.
struct ResumeChoices {
  bool resume_unfinished = true;
  bool resume_errored = false;
  bool restart_errored = false;
};

// Throws if no experiment with these settings could run on `capacity`.
void check_settings(const Settings& settings, const Resources& capacity);

// Events in, facts and commands out. It does no I/O and has no clock or threads of its own.
// Call replay for each stored fact, then open, then handle and start_trials until is_done.
class Controller {
 public:
  Controller(Resources capacity, SearchHooks hooks)
      : pool_(std::move(capacity)), hooks_(std::move(hooks)) {}

  void replay(const Fact& fact) { ledger_.replay(fact); }
  // `recovered` are checkpoints that were found committed although no fact said so.
  void open(fact::Opened opened, const std::vector<fact::Committed>& recovered,
            const ResumeChoices& choices);
  void handle(Event event, Now now);
  // Starts what fits, strictly in order, so that no trial starves. Does a bounded amount of work,
  // and returns true if it should be called again without waiting for an event.
  bool start_trials(Now now);
  // Kills the workers and lets the writes finish. Unfinished trials can be resumed later.
  void halt();
  bool is_done() const;
  void close(Now now) { ledger_.record(fact::Closed{now.wall}); }

  Effects take_effects() { return ledger_.take_effects(); }
  const ExperimentState& state() const { return ledger_.state(); }
  std::shared_ptr<const ExperimentState> shared_state() const { return ledger_.shared_state(); }

  std::optional<std::size_t> total_trials() const;
  std::vector<std::size_t> active_trials() const;
  // Why the next trial has not started. Empty if there is none.
  std::string waiting_reason() const;

 private:
  bool has_uncreated_trials() const;
  bool at_concurrency_limit() const;
  bool is_held_by_budget();
  void create_trial();
  bool try_start(const Trial& trial, Now now);
  std::optional<Error> read_demand(const Trial& trial);
  void after_failure(const Trial& trial);

  Ledger ledger_;
  std::optional<RetentionKeeper> retention_;  // From the opening on.
  ResourcePool pool_;
  SearchHooks hooks_;
  std::unique_ptr<Space> space_;
  StopRule stop_rule_{Value()};
  Resources demand_;                         // Of the first waiting trial.
  std::optional<std::size_t> demand_owner_;  // Which that was, when hooks_ decides demands.
  std::set<std::size_t> waiting_;
  std::map<std::size_t, TrialRun> runs_;
  std::size_t workers_ = 0;
  std::size_t unplaceable_in_a_row_ = 0;
  bool halted_ = false;
};

}  // namespace waypost
