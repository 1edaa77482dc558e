#include "control/controller.h"

#include "control/command_handler.h"

namespace waypost {
namespace {

// At an exit or a stop, a trial that has never saved gets this long to show that it does.
constexpr double kUnsavedGraceSeconds = 2;
// A search that the user's own command has brought to a standstill waits this long for the next.
constexpr double kLingerSeconds = 10;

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
  if (settings.elastic_fairness && (!settings.workers || !settings.resources)) {
    refuse(
        "ElasticScheduler needs trials of with_workers(function, (least, most)), whose ranks "
        "all ask for the same resources.");
  }
  if (!settings.resources) return;
  const std::optional<Error> error = error_of([&] {
    const Demand least{*settings.resources, settings.rank_range().least};
    if (!pool.may_grow_for(least)) pool.require_capacity(least);
  });
  if (error)
    refuse("{}{}", settings.workers ? text("No trial of {} can run. ", settings.trainable) : "",
           error->what());
}

void Controller::open(fact::Opened opened, const std::vector<fact::Committed>& recovered,
                      const ResumeChoices& choices, Now now) {
  const bool ran_before = state().opened();
  const Value earlier_code = state().settings().code_fingerprint;
  runs_trials_ = choices.runs_trials;
  halted_ = !runs_trials_;
  opened_at_ = now.steady;
  for (const fact::Committed& committed : recovered) ledger_.record(committed);
  ledger_.record(std::move(opened));
  if (ran_before && earlier_code != state().settings().code_fingerprint) {
    ledger_.notify("The trainable's code has changed since this experiment last ran.");
  }
  usual_demand_.resources = state().settings().resources.value_or(Resources());
  usual_demand_.ranks = state().settings().rank_range().least;
  demand_ = usual_demand_;
  slots_ = pool_.slots_for(usual_demand_.resources);

  for (const Trial& trial : state().trials()) {
    if (!trial.ended() && !choices.resume_unfinished) ledger_.record(fact::Finished{trial.index});
    if (trial.status == TrialStatus::kError &&
        (choices.resume_errored || choices.restart_errored)) {
      ledger_.record(fact::Reopened{trial.index, !choices.resume_errored});
    }
  }
  retention_.emplace(ledger_);
  context_.emplace(
      RunContext{ledger_, *retention_, hooks_, [this] { return scheduler_context(); }, rescales_,
                 pool_.capacity(),
                 [this](const Trial& trial, const Value& amounts) { resize(trial, amounts); }});
  source_.emplace(ledger_);
  tick(now);
}

SchedulerContext Controller::scheduler_context() const {
  return {has_uncreated_trials(), [this](std::size_t trial) { return !state().trial(trial).held; }};
}

void Controller::handle(Event event, Now now) {
  const std::size_t index = std::visit([](const auto& any) { return any.trial; }, event);
  TrialRun& run = runs_.at(index);
  const Trial& trial = state().trial(index);
  const bool had_worker = run.has_worker();
  const bool is_elastic = state().settings().elastic_fairness.has_value();
  const bool was_moving = rescales_.has_begun(index);
  if (is_elastic) speeds_.observe(trial, event, now.steady);
  std::visit([&](auto& any) { run.handle(std::move(any), now); }, event);
  if (is_elastic && !was_moving && rescales_.has_begun(index))
    speeds_.on_leaving(trial, now.steady);
  if (run.is_worth_waiting_for()) rescales_.confirm(index);
  is_plan_stale_ = is_plan_stale_ || !run.has_worker();

  if (had_worker && !run.has_worker()) {
    pool_.release(run.grant());
    rescales_.on_worker_ended(index);
    --workers_;
    if (stopping_since_.erase(index) > 0 && trial.status == TrialStatus::kPending) {
      ledger_.record(fact::Finished{index});
    }
  }
  if (run.is_over()) {
    runs_.erase(index);
    if (trial.ended()) context_->save_costs.erase(index);
  }
  if (trial.status != TrialStatus::kRunning && trial.status != TrialStatus::kPending) {
    rescales_.forget(index);
    if (trial.ended()) speeds_.forget(index);
  }
  after_failure(trial);
}

void Controller::after_failure(const Trial& trial) {
  if (halted_ || trial.status != TrialStatus::kError) return;
  if (!context_->fatal.empty()) {
    ledger_.notify(text("The search ends. {}", context_->fatal));
    halt();
  } else if (state().settings().fail_fast) {
    ledger_.notify(text("Trial {} failed, and fail_fast ends the search.", trial.id));
    halt();
  }
}

Value Controller::apply_command(const std::string& id, const Value& command, Now now) {
  if (const Value* earlier = state().answer_to(id)) return *earlier;
  ledger_.record_command(id, [&] {
    return waypost::apply_command(ledger_, *retention_, runs_trials_ ? &pool_ : nullptr, command);
  });
  const Value& verb = command["verb"];
  if (verb == "extend" || verb == "retry") source_.emplace(ledger_);
  for (const auto& [index, run] : runs_) {
    const Trial& trial = state().trial(index);
    if (verb == "stop" && run.has_worker() && trial.stop_iteration) {
      stopping_since_.try_emplace(index, now.steady);
    }
    if (!trial.stop_iteration) stopping_since_.erase(index);
    if (verb == "rescale") request_rescale(trial);
  }
  is_plan_stale_ = true;
  demand_owner_.reset();
  exhausted_ = false;
  linger_until_ = verb == "stop" ? std::nullopt : std::optional(now.steady + kLingerSeconds);
  return *state().answer_to(id);
}

void Controller::grant(const Value& requests, Now now) {
  for (const Value& index : requests.at("pause").list()) {
    const Trial& trial = state().trial(index.count());
    const bool goes_on = !trial.ended() && !trial.stop_iteration && !trial.pause_iteration;
    if (goes_on && trial.status != TrialStatus::kSaving) ledger_.record(fact::Held{trial.index});
  }
  for (const Value& index : requests.at("stop").list())
    stop_trial(state().trial(index.count()), now);
  if (!requests["end"].is_true() || std::exchange(ending_, true)) return;
  for (const Trial& trial : state().trials()) stop_trial(trial, now);
}

void Controller::stop_trial(const Trial& trial, Now now) {
  if (trial.ended() || trial.status == TrialStatus::kSaving || trial.stop_iteration) return;
  if (trial.status == TrialStatus::kRunning) stopping_since_.try_emplace(trial.index, now.steady);
  ledger_.record(fact::Stopped{trial.index});
  retention_->apply(trial);
}

void Controller::tick(Now now) {
  if (halted_) return;
  const Settings& settings = state().settings();
  const double spent = state().earlier_seconds() + now.steady - opened_at_;
  if (!draining_since_ && spent >= settings.time_budget_s.value_or(INFINITY)) {
    ledger_.notify(text("time_budget_s of {:g} is spent. Raise it and resume to go on.",
                        *settings.time_budget_s));
    drain(now);
  }
  for (const auto& [index, since] : stopping_since_) {
    TrialRun& run = runs_.at(index);
    const double grace = run.is_worth_waiting_for() ? INFINITY : kUnsavedGraceSeconds;
    if (now.steady - since >= std::min(grace, settings.exit_deadline_s)) run.kill();
  }
  if (!draining_since_) return;
  const double waited = now.steady - *draining_since_;
  for (auto& [index, run] : runs_) {
    if (waited >= kUnsavedGraceSeconds && !run.is_worth_waiting_for()) run.kill();
  }
  if (waited < settings.exit_deadline_s) return;
  if (workers_ > 0) {
    ledger_.notify(
        text("{} trial(s) reached no save point within {:g} s, and will resume from "
             "earlier. WAYPOST_EXIT_DEADLINE_S sets that time.",
             workers_, settings.exit_deadline_s));
  }
  halt();
}

void Controller::drain(Now now) {
  if (!draining_since_) draining_since_ = now.steady;
  context_->draining = true;
}

void Controller::halt() {
  halted_ = true;
  for (auto& [index, run] : runs_) run.kill();
}

bool Controller::is_done() const {
  return runs_.empty() && (halted_ || draining_since_ || ending_ || exhausted_);
}

std::optional<std::size_t> Controller::total_trials() const {
  const std::optional<std::size_t> remaining = searcher_is_done_ ? 0 : source_->remaining();
  return remaining ? std::optional(*remaining + state().trials().size()) : std::nullopt;
}

bool Controller::at_concurrency_limit() const {
  return workers_ >= state().settings().concurrency_limit();
}

std::vector<std::size_t> Controller::active_trials() const {
  std::vector<std::size_t> active;
  active.reserve(runs_.size());
  for (const auto& [index, run] : runs_) active.push_back(index);
  return active;
}

std::string Controller::waiting_reason() const {
  const std::set<std::size_t>& pending = state().pending();
  const bool has_paused = state().count(TrialStatus::kPaused) > 0;
  if (pending.empty() && !has_uncreated_trials() && !has_paused) return {};
  if (halted_ || draining_since_ || ending_) return "the search is stopping";
  if (at_concurrency_limit()) return text("max_concurrent_trials is {}", workers_);
  if (!pending.empty() && runs_.contains(*pending.begin())) {
    return "the next waits for its checkpoint to be written";
  }
  if (!pool_.fits(demand_)) return "the next " + pool_.why_not_now(demand_);
  if (!rescales_.leaves_capacity_for(demand_) || !rescales_.in_transit().empty())
    return "a trial is being rescaled";
  if (std::string problem = retention_->budget_problem(); !problem.empty()) return problem;
  if (searcher_declined_ && may_create()) return "the searcher has no suggestion yet";
  if (hooks_.choose && is_admitting()) return "the scheduler has chosen no trial";
  if (runs_.empty() || !is_admitting()) return "paused by hand";
  return "the scheduler waits for running trials";
}

}  // namespace waypost
