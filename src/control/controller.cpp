#include "control/controller.h"

#include "base/json.h"
#include "control/user_commands.h"

namespace waypost {
namespace {

constexpr std::size_t kTrialsPerPass = 256;
constexpr std::size_t kMaxUnplaceable = 100;
constexpr std::size_t kMaxSpaceBytes = 16U << 20U;
// At an exit, a trial that has never saved gets this long to show that it does.
constexpr double kUnsavedGraceSeconds = 2;
// A search that the user's own command has brought to a standstill waits this long for the next.
constexpr double kLingerSeconds = 10;

// True if all that a resume would do is to end at once.
bool has_nothing_left(const Trial& trial) {
  const TrialCheckpoint* newest = trial.resume_point();
  return newest != nullptr &&
         (newest->final || newest->iteration >= trial.stop_iteration.value_or(SIZE_MAX));
}

}  // namespace

void check_settings(const Settings& settings, const Resources& capacity) {
  if (to_json(settings.source.at("space")).size() > kMaxSpaceBytes) {
    refuse(
        "param_space holds more than {} of plain values. Pass large data as a NumPy array, or "
        "load it in the trainable.",
        readable_bytes(kMaxSpaceBytes));
  }
  const Space space(settings.source.at("space"));
  const StopRule stop_rule(settings.source["stop"]);
  make_scheduler(settings);
  if (settings.clones && !settings.num_samples) {
    refuse("num_samples is the size of the population, so it cannot be -1.");
  }
  const ResourcePool pool(capacity);
  if (settings.source["resources"].is_null()) return;
  pool.require_room(Resources::demand(settings.source["resources"]));
}

void Controller::open(fact::Opened opened, const std::vector<fact::Committed>& recovered,
                      const ResumeChoices& choices, Now now) {
  const Value& source = opened.settings;
  if (state().opened() && state().settings().source["code"] != source["code"]) {
    ledger_.notify("The trainable's code has changed since this experiment last ran.");
  }
  runs_trials_ = choices.runs_trials;
  halted_ = !runs_trials_;
  opened_at_ = now.steady;
  if (!source["resources"].is_null()) usual_demand_ = Resources::demand(source["resources"]);
  demand_ = usual_demand_;
  for (const fact::Committed& committed : recovered) ledger_.record(committed);
  ledger_.record(std::move(opened));

  for (const Trial& trial : state().trials()) {
    if (!trial.ended() && !choices.resume_unfinished) ledger_.record(fact::Finished{trial.index});
    if (trial.status == TrialStatus::kError &&
        (choices.resume_errored || choices.restart_errored)) {
      ledger_.record(fact::Reopened{trial.index, !choices.resume_errored});
    }
  }
  retention_.emplace(ledger_);
  context_.emplace(RunContext{ledger_, *retention_, StopRule(state().settings().source["stop"]),
                              [this] { return outlook(); }});
  source_.emplace(state());
  tick(now);
}

Outlook Controller::outlook() const {
  return {has_uncreated_trials(), [this](std::size_t trial) { return !state().trial(trial).held; }};
}

void Controller::handle(Event event, Now now) {
  const std::size_t index = std::visit([](const auto& any) { return any.trial; }, event);
  TrialRun& run = runs_.at(index);
  const Trial& trial = state().trial(index);
  const bool had_worker = run.has_worker();
  std::visit([&](auto& any) { run.handle(std::move(any), now); }, event);

  if (had_worker && !run.has_worker()) {
    pool_.release(run.grant());
    --workers_;
    if (stopping_since_.erase(index) > 0 && trial.status == TrialStatus::kPending) {
      ledger_.record(fact::Finished{index});
    }
  }
  if (run.is_over()) {
    runs_.erase(index);
    if (trial.ended()) context_->save_costs.erase(index);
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

Value Controller::obey(const std::string& id, const Value& command, Now now) {
  if (const Value* earlier = state().answer_to(id)) return *earlier;
  ledger_.record_command(id, [&] {
    return waypost::obey(ledger_, *retention_, runs_trials_ ? &pool_ : nullptr, command);
  });
  const Value& verb = command["verb"];
  if (verb == "extend") source_.emplace(state());
  for (const auto& [index, run] : runs_) {
    const Trial& trial = state().trial(index);
    if (verb == "stop" && run.has_worker() && trial.stop_iteration) {
      stopping_since_.try_emplace(index, now.steady);
    }
    if (!trial.stop_iteration) stopping_since_.erase(index);
  }
  demand_owner_.reset();
  exhausted_ = false;
  linger_until_ = verb == "stop" ? std::nullopt : std::optional(now.steady + kLingerSeconds);
  return *state().answer_to(id);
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
    if (now.steady - since >= settings.exit_deadline_s) runs_.at(index).kill();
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

bool Controller::start_trials(Now now) {
  for (std::size_t handled = 0; !halted_ && !draining_since_ && !at_concurrency_limit();
       ++handled) {
    if (handled == kTrialsPerPass) return true;
    // A pending trial keeps its place in line even while its writes finish, so the order in which
    // trials run does not depend on the speed of the disk.
    const bool went_on = state().pending().empty()
                             ? fill_slot()
                             : try_start(state().trial(*state().pending().begin()), now);
    if (went_on) continue;
    if (runs_.empty() && !halted_) notice_standstill(now);
    break;
  }
  return false;
}

// Asks for the next thing to run as late as possible, when it can be chosen best.
bool Controller::fill_slot() {
  demand_ = usual_demand_;
  demand_owner_.reset();
  if (!pool_.fits(usual_demand_)) return false;
  // A policy that would take new trials first turns to its paused ones if none can be made.
  Outlook view = outlook();
  std::optional<Step> step = ledger_.scheduler().next(view);
  if (!step && view.more_trials) {
    if (is_admitting() && retention_->budget_problem().empty()) {
      create_trial();
      return true;
    }
    view.more_trials = false;
    step = ledger_.scheduler().next(view);
    if (step && step->kind != Step::Kind::kResume) return false;
  }
  return step && take_step(*step);
}

// False if it has to wait.
bool Controller::take_step(const Step& step) {
  if (step.kind == Step::Kind::kAdvance) {
    ledger_.record(fact::Advanced{step.subject});
    return true;
  }
  const Trial& trial = state().trial(step.subject);
  if (trial.status != TrialStatus::kPaused) return false;
  if (step.kind == Step::Kind::kStop) {
    ledger_.record(fact::Stopped{trial.index});
    retention_->apply(trial);
  } else if (step.donor) {
    return clone_from(trial, *step.donor);
  } else {
    ledger_.record(fact::Resumed{trial.index});
  }
  return true;
}

// A generation begins only from a committed checkpoint, and only when the last one's writes are
// done, so no kill can leave a clone without its source.
bool Controller::clone_from(const Trial& trial, const Moment& moment) {
  const Trial& donor = state().trial(moment.trial);
  const TrialCheckpoint* source = donor.checkpoint_at(moment);
  const bool is_there = source != nullptr && source->committed();
  if (runs_.contains(trial.index) || (!is_there && runs_.contains(donor.index))) return false;
  if (!is_there) {
    ledger_.notify(text("Trial {} goes on as it is, since the checkpoint of trial {} is lost.",
                        trial.id, donor.id));
    ledger_.record(fact::Resumed{trial.index});
    return true;
  }
  Random random = state().settings().random("explore").fork(trial.index).fork(trial.generation());
  Value::List redraw;
  Value config = ledger_.scheduler().explore(
      trial.index, donor.generations[source->generation].config, random, redraw);
  if (hooks_.explore) {
    config = hooks_.explore(
        Value::Map{{"config", std::move(config)}, {"redraw", redraw}, {"seed", random.seed32()}});
  }
  ledger_.record(fact::Cloned{trial.index, donor.index, source->id, std::move(config)});
  return true;
}

void Controller::notice_standstill(Now now) {
  const std::size_t paused = state().count(TrialStatus::kPaused);
  const bool wants_more = has_uncreated_trials();
  if (paused > 0 && linger_until_ && now.steady < *linger_until_) return;
  if (std::exchange(exhausted_, true)) return;
  if (const std::string problem = retention_->budget_problem(); wants_more && !problem.empty()) {
    ledger_.notify(text("No more trials can start: {}. Raise it, and resume the search.", problem));
  } else if (paused > 0 || wants_more) {
    ledger_.notify(
        text("The search was paused or stopped by hand, and ends with {} paused trial(s). "
             "To go on, call open_experiment(path).resume() and run it again.",
             paused));
  }
}

void Controller::create_trial() {
  Value config = source_->next_config();
  if (hooks_.compute_config) config = hooks_.compute_config(config);
  ledger_.record(fact::Created{state().trials().size(), std::move(config)});
}

// True if the trial no longer waits, whether it started or ended.
bool Controller::try_start(const Trial& trial, Now now) {
  const auto earlier = runs_.find(trial.index);
  if (earlier != runs_.end() && (!earlier->second.can_start_again() || trial.stop_iteration)) {
    return false;
  }
  if (has_nothing_left(trial)) {
    ledger_.record(fact::Finished{trial.index});
    retention_->apply(trial);
    return true;
  }
  if (const std::optional<Error> obstacle = read_demand(trial)) {
    fail_trial(ledger_, trial, engine_failure(*obstacle), false);
    after_failure(trial);
    if (++unplaceable_in_a_row_ == kMaxUnplaceable && !total_trials()) {
      ledger_.notify(
          text("{} trials in a row could never start, so the search ends.", kMaxUnplaceable));
      halt();
    }
    return true;
  }
  unplaceable_in_a_row_ = 0;
  if (!pool_.fits(demand_)) return false;
  runs_.try_emplace(trial.index, *context_, trial).first->second.start(pool_.acquire(demand_), now);
  demand_owner_.reset();
  ++workers_;
  return true;
}

// Returns why the trial can never start, if it cannot.
std::optional<Error> Controller::read_demand(const Trial& trial) {
  if (demand_owner_ == trial.index) return std::nullopt;
  demand_ = usual_demand_;
  if (trial.resources.is_null() && !hooks_.resources_for) return std::nullopt;
  const Value amounts =
      trial.resources.is_null() ? hooks_.resources_for(trial.config()) : trial.resources;
  return error_of([&] {
    demand_ = Resources::demand(amounts);
    pool_.require_room(demand_);
    demand_owner_ = trial.index;
  });
}

void Controller::halt() {
  halted_ = true;
  for (auto& [index, run] : runs_) run.kill();
}

bool Controller::is_done() const {
  return runs_.empty() && (halted_ || draining_since_ || exhausted_);
}

std::optional<std::size_t> Controller::total_trials() const {
  const std::optional<std::size_t> remaining = source_->remaining();
  return remaining ? std::optional(*remaining + state().trials().size()) : std::nullopt;
}

bool Controller::at_concurrency_limit() const {
  return workers_ >= state().settings().max_concurrent_trials.value_or(SIZE_MAX);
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
  if (halted_ || draining_since_) return "the search is stopping";
  if (at_concurrency_limit()) return text("max_concurrent_trials is {}", workers_);
  if (!pending.empty() && runs_.contains(*pending.begin())) {
    return "the next waits for its checkpoint to be written";
  }
  if (!pool_.fits(demand_)) return "the next " + pool_.why_not_now(demand_);
  if (std::string problem = retention_->budget_problem(); !problem.empty()) return problem;
  if (runs_.empty() || !is_admitting()) return "paused by hand";
  return "the scheduler waits for running trials";
}

}  // namespace waypost
