#include "control/controller.h"

#include "base/json.h"

namespace waypost {
namespace {

constexpr std::size_t kTrialsPerPass = 256;
constexpr std::size_t kMaxUnplaceable = 100;
constexpr std::size_t kMaxSpaceBytes = 16U << 20U;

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
  const ResourcePool pool(capacity);
  if (settings.source["resources"].is_null()) return;
  pool.require_room(Resources::demand(settings.source["resources"]));
}

void Controller::open(fact::Opened opened, const std::vector<fact::Committed>& recovered,
                      const ResumeChoices& choices) {
  const Value& source = opened.settings;
  if (state().opened() && state().settings().source["code"] != source["code"]) {
    ledger_.notify("The trainable's code has changed since this experiment last ran.");
  }
  space_ = std::make_unique<Space>(source.at("space"));
  stop_rule_ = StopRule(source["stop"]);
  if (!hooks_.resources_for) demand_ = Resources::demand(source.at("resources"));
  for (const fact::Committed& committed : recovered) ledger_.record(committed);
  ledger_.record(std::move(opened));

  for (const Trial& trial : state().trials()) {
    if (trial.status == TrialStatus::kPending && !choices.resume_unfinished) {
      ledger_.record(fact::Finished{trial.index});
    }
    if (trial.status == TrialStatus::kError &&
        (choices.resume_errored || choices.restart_errored)) {
      ledger_.record(fact::Reopened{trial.index, !choices.resume_errored});
    }
    if (!trial.ended()) waiting_.insert(trial.index);
  }
  retention_.emplace(ledger_);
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
  }
  // A retry keeps its place in line even while its writes finish, so the order in which trials
  // run does not depend on the speed of the disk.
  if (!run.has_worker() && trial.status != TrialStatus::kSaving && !trial.ended()) {
    waiting_.insert(index);
  }
  if (run.is_over()) runs_.erase(index);
  after_failure(trial);
}

void Controller::after_failure(const Trial& trial) {
  if (trial.status != TrialStatus::kError || !state().settings().fail_fast || halted_) return;
  ledger_.notify(text("Trial {} failed, and fail_fast ends the search.", trial.id));
  halt();
}

bool Controller::start_trials(Now now) {
  for (std::size_t handled = 0; !halted_ && !at_concurrency_limit(); ++handled) {
    if (handled == kTrialsPerPass) return true;
    if (waiting_.empty()) {
      // A config is chosen as late as possible.
      if (!has_uncreated_trials() || (!hooks_.resources_for && !pool_.fits(demand_))) break;
      if (is_held_by_budget()) break;
      create_trial();
    }
    const Trial& trial = state().trial(*waiting_.begin());
    if (!try_start(trial, now)) break;
    waiting_.erase(trial.index);
  }
  return false;
}

bool Controller::is_held_by_budget() {
  const std::string problem = retention_->budget_problem();
  if (problem.empty()) return false;
  if (runs_.empty()) {
    ledger_.notify(text("No more trials can start: {}. Raise it, and resume the search.", problem));
    halt();
  }
  return true;
}

void Controller::create_trial() {
  const std::size_t index = state().trials().size();
  Value config = space_->config(index, state().settings().random("config"));
  if (hooks_.compute_config) config = hooks_.compute_config(config);
  ledger_.record(fact::Created{index, std::move(config)});
  waiting_.insert(index);
}

// True if the trial no longer waits, whether it started or ended.
bool Controller::try_start(const Trial& trial, Now now) {
  if (runs_.contains(trial.index)) return false;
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
  runs_.try_emplace(trial.index, ledger_, *retention_, stop_rule_, trial, pool_.acquire(demand_),
                    now);
  ++workers_;
  return true;
}

// Returns why the trial can never start, if it cannot.
std::optional<Error> Controller::read_demand(const Trial& trial) {
  if (!hooks_.resources_for || demand_owner_ == trial.index) return std::nullopt;
  const Value amounts = hooks_.resources_for(trial.config);
  return error_of([&] {
    demand_ = Resources::demand(amounts);
    pool_.require_room(demand_);
    demand_owner_ = trial.index;
  });
}

void Controller::halt() {
  if (std::exchange(halted_, true)) return;
  for (const auto& [index, run] : runs_) {
    if (run.has_worker()) ledger_.order(command::KillTrial{index});
  }
}

bool Controller::is_done() const {
  return runs_.empty() && (halted_ || (waiting_.empty() && !has_uncreated_trials()));
}

std::optional<std::size_t> Controller::total_trials() const {
  const std::optional<std::size_t> samples = state().settings().num_samples;
  std::size_t total = 0;
  if (!samples || __builtin_mul_overflow(*samples, space_->grid_points(), &total)) return {};
  return std::max(total, state().trials().size());
}

bool Controller::has_uncreated_trials() const {
  return state().trials().size() < total_trials().value_or(SIZE_MAX);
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
  if (waiting_.empty() && !has_uncreated_trials()) return {};
  if (halted_) return "the search is stopping";
  if (at_concurrency_limit()) return text("max_concurrent_trials is {}", workers_);
  if (!waiting_.empty() && runs_.contains(*waiting_.begin())) {
    return "a retry waits for its checkpoint to be written";
  }
  if (std::string problem = retention_->budget_problem(); waiting_.empty() && !problem.empty()) {
    return problem;
  }
  return "the next " + pool_.why_not_now(demand_);
}

}  // namespace waypost
