#include "control/controller.h"

#include "control/command_handler.h"
#include "control/idle_gpus.h"
#include "control/result_warnings.h"
#include "control/settings_warnings.h"
#include "state/stop_reason.h"

namespace waypost {
namespace {

// How many trials a cluster is asked to grow by at a time.
constexpr std::size_t kMaxShortage = 32;

}  // namespace

void check_settings(const Settings& settings, const ResourcePool& pool) {
  check_config_size(settings.space, "param_space");
  const Space space(settings.space);
  const SchedulerTraits scheduler =
      make_scheduler(settings.scheduler, settings.random("scheduler"))->traits();
  check_searcher(settings, scheduler, settings.space);
  if (scheduler.clones && !settings.num_samples) {
    refuse("num_samples is the size of the population, so it cannot be -1.");
  }
  if (!settings.resources) return;
  const std::optional<Error> error = error_of([&] {
    const Demand least{*settings.resources, settings.rank_range().least};
    if (!pool.may_grow_for(least)) pool.require_capacity(least);
  });
  if (error) {
    refuse("{}{}", settings.workers ? text("No trial of {} can run. ", settings.trainable) : "",
           error->what());
  }
}

Controller::Controller(Ledger ledger, ControllerOptions options, Now now)
    : ledger_(record_opening(std::move(ledger), std::move(options.opened), options.choices,
                             std::move(options.silenced))),
      hooks_(std::move(options.hooks)),
      runs_trials_(options.pool.has_value()),
      pool_(std::move(options.pool).value_or(ResourcePool(Resources()))),
      evaluator_(
          ledger_, hooks_, pool_, [this] { return admission_.scheduler_context(); },
          [this](const Trial& trial, const TrialResult& result) {
            return admission_.sampler().judge(trial, result, admission_.budget_left());
          },
          [this](const Trial& trial, const Value& amounts) { launcher_.resize(trial, amounts); }),
      lifecycle_(ledger_, runs_, now),
      admission_(ledger_, hooks_, retention_, runs_, launcher_, lifecycle_,
                 std::move(options.background)) {
  if (ledger_.settings().elastic_fairness) {
    elastic_.emplace(ledger_, pool_, rescales_, runs_, launcher_, admission_);
  }
  if (runs_trials_) {
    warn_of_settings();
    warn_of_idle_gpus();
  } else {
    halt();
  }
  tick(now);
}

void Controller::warn_of_settings() {
  for (const Warning& warning :
       settings_warnings(ledger_.settings(), ledger_.scheduler().traits())) {
    ledger_.warn(warning);
  }
  if (ledger_.scheduler().traits().first_ranking && total_trials() == 1U) {
    ledger_.warn({"ignored", "scheduler",
                  "The population has one trial, so the scheduler has none to clone. Raise "
                  "num_samples, which is the population's size."});
  }
}

void Controller::warn_of_idle_gpus() {
  if (hooks_.resize) return;  // That policy hands the idle GPUs out.
  // Trials that end in this run still count, since the last trials of any search leave GPUs idle.
  // Fewer may have ended now than at the opening, since a command can retry them.
  const std::size_t ended = std::min(ended_before_opening_, ended_trials());
  const std::size_t left = total_trials().value_or(SIZE_MAX) - ended;
  if (const std::optional<Warning> warning = idle_gpu_warning(ledger_.settings(), pool_, left)) {
    ledger_.warn(*warning);
  }
}

std::size_t Controller::ended_trials() const {
  return state().count(TrialStatus::kTerminated) + state().count(TrialStatus::kError);
}

bool Controller::prepare_for(const Event& event, Now now) {
  const auto* reported = std::get_if<event::Reported>(&event);
  if (reported == nullptr || !admission_.sampler().stops_trials()) return true;
  const Trial& trial = state().trial(reported->trial);
  const TrialResult result = trial.result_of(report_fact(trial, *reported, reported->metrics, now));
  return admission_.sampler().prepare_judgement(trial, result, admission_.budget_left());
}

void Controller::handle(Event event, Now now) {
  const Trial& trial = state().trial(trial_of(event));
  TrialRun& run = runs_.at(trial.index);
  const bool had_worker = run.has_worker();
  const bool was_rescaling = rescales_.has_begun(trial.index);
  if (elastic_) elastic_->before_event(trial, event, now);
  std::visit([&](auto& any) { run.handle(std::move(any), now); }, event);
  admission_.sampler().forget_judgement(trial.index);
  lifecycle_.enforce_budgets(now);

  if (elastic_ && !was_rescaling && rescales_.has_begun(trial.index)) {
    elastic_->on_rescale_begun(trial, now);
  }
  if (run.can_save()) rescales_.confirm(trial.index);
  if (elastic_ && !run.has_worker()) elastic_->invalidate_plan();
  if (had_worker && !run.has_worker()) {
    launcher_.release(trial, run.grant());
    lifecycle_.on_worker_ended(trial);
    if (trial.status == TrialStatus::kSaving || trial.status == TrialStatus::kTerminated) {
      warn_of_finished_trial(ledger_, trial);
    }
  }
  runs_.erase_if_over(trial);
  if (trial.status != TrialStatus::kRunning && trial.status != TrialStatus::kPending) {
    rescales_.forget(trial.index);
  }
  if (elastic_ && trial.ended()) elastic_->forget(trial);
  lifecycle_.halt_if_fatal(trial);
}

bool Controller::start_trials(Now now, std::size_t max_steps) {
  for (std::size_t steps = 0; lifecycle_.is_running(); ++steps) {
    if (steps == max_steps) return true;
    if (!(elastic_ ? elastic_->step(now) : admission_.step(now))) {
      // A cluster that is short of nodes is left to its executor, which knows whether more will
      // come.
      if (runs_.empty() && lifecycle_.is_running() && !shortage().is_stuck) {
        standstill_.on_idle(now);
      }
      break;
    }
    standstill_.on_progress();
  }
  return false;
}

Value Controller::apply_command(const std::string& id, const Value& command, Now now) {
  if (const Value* earlier = state().answer_to(id)) return *earlier;
  Value answer;
  ledger_.record_command(id, [&] {
    answer = waypost::apply_command(ledger_, retention_, runs_trials_ ? &pool_ : nullptr, command);
    return journaled_answer(command, answer);
  });
  const Value& verb = command["verb"];
  if (verb == "extend" || verb == "retry") admission_.reload_source();
  if (verb == "rescale" && pool_.most_ranks() != SIZE_MAX) {
    // The cap is only a guess at what other jobs hold, and the user may know that they have ended.
    change_pool([](ResourcePool& pool) { pool.limit_ranks(SIZE_MAX); });
  }
  for (const auto& [index, run] : runs_) {
    const Trial& trial = state().trial(index);
    if (!trial.stop_iteration) {
      lifecycle_.cancel_stop_deadline(trial);
    } else if (verb == "stop" && run.has_worker()) {
      lifecycle_.set_stop_deadline(trial, now);
    }
    if (verb == "rescale") launcher_.request_rescale(trial);
  }
  if (elastic_) elastic_->invalidate_plan();
  launcher_.invalidate_demand();
  if (verb == "stop") {
    standstill_.on_stop_command();
  } else {
    standstill_.on_command(now);
  }
  return answer;
}

void Controller::apply_requests(const Value& requests, Now now) {
  for (const Value& index : requests.at("pause").list()) {
    const Trial& trial = state().trial(index.count());
    const bool goes_on = !trial.ended() && !trial.stop_iteration && !trial.pause_iteration;
    if (goes_on && trial.status != TrialStatus::kSaving) ledger_.record(fact::Held{trial.index});
  }
  for (const Value& index : requests.at("stop").list()) {
    stop_trial(state().trial(index.count()), StopCause::kPolicy, now);
  }
  if (!requests["end"].is_true() || std::exchange(has_policy_ended_, true)) return;
  lifecycle_.end();
  for (const Trial& trial : state().trials()) stop_trial(trial, StopCause::kSearchEnded, now);
}

void Controller::stop_trial(const Trial& trial, StopCause cause, Now now) {
  if (trial.ended() || trial.status == TrialStatus::kSaving || trial.stop_iteration) return;
  if (trial.status == TrialStatus::kRunning) lifecycle_.set_stop_deadline(trial, now);
  ledger_.record(fact::Stopped{trial.index, stop_reason(cause)});
  retention_.apply(trial);
}

void Controller::change_pool(const std::function<void(ResourcePool&)>& change) {
  const std::int64_t gpus = pool_.capacity().units("GPU");
  change(pool_);
  if (pool_.capacity().units("GPU") >= gpus) warn_of_idle_gpus();
  launcher_.on_pool_changed();
  if (elastic_) elastic_->on_pool_changed();
}

bool Controller::is_done() const {
  return runs_.empty() && (!lifecycle_.is_running() || standstill_.has_given_up());
}

std::vector<std::size_t> Controller::active_trials() const {
  std::vector<std::size_t> active;
  for (const auto& [index, run] : runs_) active.push_back(index);
  return active;
}

std::string Controller::waiting_reason() const {
  const std::set<std::size_t>& pending = state().pending();
  const bool has_paused = state().count(TrialStatus::kPaused) > 0;
  if (pending.empty() && !admission_.has_uncreated_trials() && !has_paused) return {};
  if (!lifecycle_.is_running()) return "the search is stopping";
  if (launcher_.at_concurrency_limit()) {
    return text("max_concurrent_trials is {}", launcher_.running_trials());
  }
  if (!pending.empty() && runs_.contains(*pending.begin())) {
    return "the next waits for its checkpoint to be written";
  }
  const Demand& demand = launcher_.next_demand();
  if (!pool_.fits(demand)) return "the next " + pool_.why_not_now(demand);
  if (!rescales_.leaves_capacity_for(demand) || !rescales_.in_transit().empty()) {
    return "a trial is being rescaled";
  }
  if (admission_.waits_for_writes()) return "checkpoints that may fill max_bytes are being written";
  if (std::string problem = retention_.budget_problem(); !problem.empty()) return problem;
  if (admission_.waits_for_sampler()) return {};  // That is over before anyone could read of it.
  if (admission_.is_over_budget()) return "the rest of the budget is for the running trials";
  if (admission_.waits_for_searcher()) return "the searcher has no suggestion yet";
  if (admission_.waits_for_user_scheduler()) return "the scheduler has chosen no trial";
  if (!admission_.is_admitting()) return "paused by hand";
  if (!runs_.empty()) return "the scheduler waits for running trials";
  const auto is_held = [](const Trial& trial) { return trial.held && !trial.ended(); };
  return std::ranges::any_of(state().trials(), is_held) ? "paused by hand"
                                                        : "the next is about to start";
}

Shortage Controller::shortage() const {
  if (!lifecycle_.is_running()) return {.is_stopping = true};
  if (!pool_.is_cluster() || pool_.fits(launcher_.next_demand())) return {};
  const std::size_t waiting = state().pending().size() + state().count(TrialStatus::kPaused) +
                              admission_.creatable_trials().value_or(kMaxShortage);
  const std::size_t limit = state().settings().concurrency_limit();
  const std::size_t below_limit = limit - std::min(limit, launcher_.running_trials());
  const std::size_t trials = std::min({waiting, below_limit, kMaxShortage});
  if (trials == 0) return {};
  return {.each = launcher_.next_demand(),
          .trials = trials,
          .is_stuck = runs_.empty(),
          .is_of_one_trial = launcher_.next_demand_is_of_one_trial()};
}

}  // namespace waypost
