#pragma once

#include <functional>

#include "control/admission.h"
#include "control/elastic_planner.h"
#include "control/opening.h"
#include "control/standstill_detector.h"
#include "state/stop_reason.h"

namespace waypost {

struct ControllerOptions {
  fact::Opened opened;
  // Where trials run. Without a pool, the controller starts no trial and only applies commands.
  std::optional<ResourcePool> pool;
  SearchHooks hooks;
  ResumeChoices choices;
  SilencedWarnings silenced;
  RunInBackground background;  // Without it, a slow sampler decides on the calling thread.
};

// Throws if no experiment with these settings could run in that pool.
void check_settings(const Settings& settings, const ResourcePool& pool);

// Runs one search: events go in, and facts and commands come out. It does no I/O, and has no clock
// or thread of its own. It only routes each call to its parts, which hold the rules:
//
//   ResultEvaluator     whether a result continues, pauses or stops its trial
//   TrialRuns           the trials that have a worker or a write, each as a TrialRun
//   Lifecycle           when the search drains and halts
//   TrialLauncher       which resources a trial gets, and whether they are free
//   Admission           what runs next: a waiting trial, a paused one, a clone or a new one
//   ElasticPlanner      how many ranks each trial has, under an elastic scheduler
//   StandstillDetector  when a search with nothing to run gives up
//
// Call handle, tick, start_trials and take_effects until is_done. It is not thread-safe.
class Controller {
 public:
  // Opens the experiment whose facts `ledger` holds. An empty ledger begins a new one.
  Controller(Ledger ledger, ControllerOptions options, Now now);
  Controller(const Controller&) = delete;
  Controller& operator=(const Controller&) = delete;

  // Returns false while the sampler is judging the event's result in the background. The trial's
  // later events must then wait too. Other trials' need not.
  bool prepare_for(const Event& event, Now now);
  void handle(Event event, Now now);
  // Starts what fits, strictly in order, so that no trial starves. Takes at most `max_steps` steps,
  // and returns true if it should be called again without waiting for an event.
  bool start_trials(Now now, std::size_t max_steps = 256);
  // Does what the user's own policies ask: {"stop": trials, "pause": trials, "end": bool}.
  void apply_requests(const Value& requests, Now now);
  // Applies a user's command once, however often it arrives. Returns its answer, or throws.
  Value apply_command(const std::string& id, const Value& command, Now now);
  // Lets `change` add or remove nodes.
  void change_pool(const std::function<void(ResourcePool&)>& change);
  // Lets retention delete a trial's older checkpoints, since its newest has proved sound.
  void release_fallbacks(const Trial& trial) { retention_.apply(trial); }
  // Enforces the deadlines. Call it several times a second.
  void tick(Now now) { lifecycle_.tick(now); }
  // Has each trial save and leave, and halts when the exit deadline has passed.
  void drain(Now now) { lifecycle_.drain(now); }
  // Kills the workers and lets the writes finish. Unfinished trials can be resumed later.
  void halt() { lifecycle_.halt(); }
  bool is_done() const;
  void close(Now now) { ledger_.record(fact::Closed{now.wall}); }

  Effects take_effects() { return ledger_.take_effects(); }
  const Ledger& ledger() const { return ledger_; }
  const ExperimentState& state() const { return ledger_.state(); }

  // Returns how many trials the search will have, or nothing if there is no limit.
  std::optional<std::size_t> total_trials() const { return admission_.total_trials(); }
  std::vector<std::size_t> active_trials() const;
  // Returns why the next trial has not started, or an empty string if no trial waits.
  std::string waiting_reason() const;
  Shortage shortage() const;

 private:
  void warn_of_settings();
  void warn_of_idle_gpus();
  std::size_t ended_trials() const;
  void stop_trial(const Trial& trial, StopCause cause, Now now);

  // Each member uses only earlier ones, except through the callbacks given to the evaluator.
  Ledger ledger_;
  const SearchHooks hooks_;
  const bool runs_trials_;
  const std::size_t ended_before_opening_ = ended_trials();
  ResourcePool pool_;
  Rescales rescales_{pool_};
  RetentionEnforcer retention_{ledger_};
  ResultEvaluator evaluator_;
  TrialRuns runs_{ledger_, retention_, evaluator_, rescales_, pool_};
  Lifecycle lifecycle_;
  TrialLauncher launcher_{ledger_, hooks_, pool_, rescales_, retention_, runs_, lifecycle_};
  Admission admission_;
  std::optional<ElasticPlanner> elastic_;
  StandstillDetector standstill_{ledger_, retention_, admission_};
  bool has_policy_ended_ = false;
};

}  // namespace waypost
