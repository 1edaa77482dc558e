// The controller's part that decides what runs in a free slot.
#include <algorithm>

#include "base/json.h"
#include "base/paths.h"
#include "control/controller.h"
#include "state/summary.h"

namespace waypost {
namespace {

constexpr std::size_t kMaxUnplaceable = 100;
// How many trials a scheduler of the user's own has to choose from.
constexpr std::size_t kMaxPendingToChoose = 200;
// With nothing running, a policy of the user's own gets this long to come up with something.
constexpr double kPolicyPatienceSeconds = 10;
// How many trials a cluster is asked to grow by at a time.
constexpr std::size_t kMaxShortage = 32;
constexpr std::size_t kMaxDirectoryName = 230;

// True if all that a resume would do is to end at once.
bool has_nothing_left(const Trial& trial) {
  const TrialCheckpoint* newest = trial.resume_point();
  return newest != nullptr &&
         (newest->final || newest->iteration >= trial.stop_iteration.value_or(SIZE_MAX));
}

}  // namespace

bool Controller::start_trials(Now now, std::size_t max_steps) {
  for (std::size_t steps = 0; !halted_ && !draining_since_ && !ending_; ++steps) {
    if (steps == max_steps) return true;
    if (!(state().settings().elastic_fairness ? start_elastic(now) : start_next(now))) {
      if (runs_.empty() && !halted_) notice_standstill(now);
      break;
    }
    idle_since_.reset();
  }
  return false;
}

bool Controller::start_next(Now now) {
  if (at_concurrency_limit()) return false;
  if (start_moved(now)) return true;
  if (hooks_.choose) return start_chosen(now);
  // A pending trial keeps its place in line even while its writes finish, so the order in which
  // trials run does not depend on the speed of the disk.
  const std::set<std::size_t>& pending = state().pending();
  if (!pending.empty()) return try_start(state().trial(*pending.begin()), now);
  demand_ = usual_demand_;
  demand_owner_.reset();
  return rescales_.leaves_capacity_for(usual_demand_) && fill_slot();
}

bool Controller::may_create() const {
  return has_uncreated_trials() && is_admitting() && retention_->budget_problem().empty();
}

bool Controller::start_chosen(Now now) {
  const std::set<std::size_t>& pending = state().pending();
  for (const std::size_t index : pending) {
    if (state().trial(index).chosen) return try_start(state().trial(index), now);
  }
  if (!rescales_.leaves_capacity_for(usual_demand_)) return false;
  const std::size_t ahead = hooks_.suggest || source_->learns() ? 1 : kMaxPendingToChoose;
  if (pending.size() < ahead && may_create() && create_trial()) return true;
  if (pending.empty() && state().count(TrialStatus::kPaused) == 0) return false;
  const std::optional<std::size_t> index = hooks_.choose({}).optional_count();
  if (!index) return false;
  const TrialStatus status = state().trial(*index).status;
  if (status != TrialStatus::kPending && status != TrialStatus::kPaused) return false;
  ledger_.record(fact::Chosen{*index});
  return true;
}

// Asks for the next thing to run as late as possible, when it can be chosen best.
bool Controller::fill_slot() {
  // A policy that would take new trials first turns to its paused ones if none can be made.
  SchedulerContext view = scheduler_context();
  std::optional<SchedulerAction> step = ledger_.scheduler().next(view);
  if (!step && view.more_trials) {
    const bool asks_searcher = may_create();
    if (asks_searcher && create_trial()) return true;
    view.more_trials = false;
    step = ledger_.scheduler().next(view);
    // A searcher may be waiting for the paused trials to end.
    const bool is_stuck = asks_searcher && runs_.empty();
    if (step && step->kind != SchedulerAction::Kind::kResume && !is_stuck) return false;
  }
  return step && take_step(*step);
}

// False if it has to wait.
bool Controller::take_step(const SchedulerAction& step) {
  if (step.kind == SchedulerAction::Kind::kAdvance) {
    ledger_.record(fact::Advanced{step.subject});
    return true;
  }
  const Trial& trial = state().trial(step.subject);
  if (trial.status != TrialStatus::kPaused) return false;
  if (step.kind == SchedulerAction::Kind::kStop) {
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
bool Controller::clone_from(const Trial& trial, const ResultRef& ref) {
  const Trial& donor = state().trial(ref.trial);
  const TrialCheckpoint* source = donor.checkpoint_at(ref);
  const bool is_there = source != nullptr && source->committed();
  const bool is_coming = runs_.contains(donor.index) || donor.status == TrialStatus::kPending;
  if (runs_.contains(trial.index) || (!is_there && is_coming)) return false;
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
  check_config_size(config, "The clone's config");
  ledger_.record(fact::Cloned{trial.index, donor.index, source->id, std::move(config)});
  return true;
}

Shortage Controller::shortage() const {
  if (halted_ || draining_since_ || ending_) return {.is_stopping = true};
  if (!pool_.is_cluster() || pool_.fits(demand_)) return {};
  const std::size_t waiting = state().pending().size() + state().count(TrialStatus::kPaused) +
                              (may_create() ? source_->remaining().value_or(kMaxShortage) : 0);
  const std::size_t limit = state().settings().concurrency_limit();
  const std::size_t trials = std::min({waiting, limit - std::min(limit, workers_), kMaxShortage});
  return trials > 0 ? Shortage{demand_, trials, runs_.empty(), demand_owner_.has_value()}
                    : Shortage();
}

void Controller::notice_standstill(Now now) {
  if (shortage().is_stuck) return;  // The executor knows whether nodes will come.
  const std::size_t paused = state().count(TrialStatus::kPaused);
  const bool wants_more = has_uncreated_trials();
  if (paused > 0 && linger_until_ && now.steady < *linger_until_) return;
  const bool by_searcher = searcher_declined_ && may_create();
  const bool by_scheduler = hooks_.choose && paused > 0 && is_admitting();
  if (by_searcher || by_scheduler) {
    if (!idle_since_) idle_since_ = now.steady;
    if (now.steady - *idle_since_ < kPolicyPatienceSeconds) return;
  }
  if (std::exchange(exhausted_, true)) return;
  if (const std::string problem = retention_->budget_problem(); wants_more && !problem.empty()) {
    ledger_.notify(text("No more trials can start: {}. Raise it, and resume the search.", problem));
  } else if (by_scheduler) {
    ledger_.notify(
        text("The search ends with {} paused trial(s): with nothing running, the "
             "scheduler's choose_trial_to_run chose none for {:g} s.",
             paused, kPolicyPatienceSeconds));
  } else if (by_searcher) {
    ledger_.notify(
        text("The search ends: with nothing running, the searcher suggested nothing for "
             "{:g} s. Have it return Searcher.FINISHED when it has no more.",
             kPolicyPatienceSeconds));
  } else if (paused > 0 || wants_more) {
    ledger_.notify(
        text("The search was paused or stopped by hand, and ends with {} paused trial(s). "
             "To go on, call open_experiment(path).resume() or `waypost resume`, and run it again.",
             paused));
  }
}

// False if the searcher has nothing to suggest.
bool Controller::create_trial() {
  fact::Created created{state().trials().size(), source_->next_config()};
  if (hooks_.suggest) {
    created.config = hooks_.suggest(
        Value::Map{{"id", state().trial_id(created.trial)}, {"config", std::move(created.config)}});
    searcher_declined_ = created.config.is_null();
    searcher_is_done_ = created.config == "finished";
    if (searcher_declined_ || searcher_is_done_) return false;
  }
  if (hooks_.compute_config) created.config = hooks_.compute_config(created.config);
  check_config_size(created.config, "A trial's config");
  if (hooks_.name_trial) name_trial(created);
  ledger_.record(std::move(created));
  return true;
}

void Controller::name_trial(fact::Created& created) const {
  const std::string id = state().trial_id(created.trial);
  const Value names = hooks_.name_trial(
      Value::Map{{"index", created.trial},
                 {"id", id},
                 {"config", created.config},
                 {"parameters", summarize_parameters(created.config, source_->varying_paths())}});
  created.name = names["name"];
  if (names["directory"].is_null()) return;
  const std::string& wanted = names["directory"].string();
  if (!is_plain_name(wanted) || wanted.size() > kMaxDirectoryName) {
    refuse("trial_dirname_creator gave {}. Give a name of up to {} bytes, without '/'.",
           preview(wanted), kMaxDirectoryName);
  }
  created.directory = state().is_directory_taken(wanted) ? text("{}_{}", wanted, id) : wanted;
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
  const bool has_turn =
      rescales_.has_begun(trial.index)
          ? pool_.fits(demand_)
          : rescales_.leaves_capacity_for(demand_) &&
                workers_ + rescales_.in_transit().size() < state().settings().concurrency_limit();
  if (!has_turn) return false;
  rescales_.forget(trial.index);
  runs_.try_emplace(trial.index, *context_, trial).first->second.start(pool_.acquire(demand_), now);
  if (state().settings().elastic_fairness) speeds_.on_started(trial, now.steady);
  demand_owner_.reset();
  ++workers_;
  return true;
}

// Returns why the trial can never start, if it cannot.
std::optional<Error> Controller::read_demand(const Trial& trial) {
  if (demand_owner_ == trial.index) return std::nullopt;
  demand_ = usual_demand_;
  if (trial.resources.is_null() && !hooks_.resources_for) {
    demand_.ranks = ranks_for(trial, demand_.resources);
    return std::nullopt;
  }
  const Value amounts =
      trial.resources.is_null() ? hooks_.resources_for(trial.config()) : trial.resources;
  return error_of([&] {
    demand_.resources = Resources::demand(amounts);
    demand_.ranks = ranks_for(trial, demand_.resources);
    if (!pool_.may_grow_for(demand_)) pool_.require_capacity(demand_);
    demand_owner_ = trial.index;
  });
}

}  // namespace waypost
