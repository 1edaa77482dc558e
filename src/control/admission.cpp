#include "control/admission.h"

#include <algorithm>

#include "base/json.h"
#include "base/paths.h"
#include "state/stop_reason.h"
#include "state/summary.h"

namespace waypost {
namespace {

// How many trials a scheduler of the user's own has to choose from.
constexpr std::size_t kMaxPendingToChoose = 200;
constexpr std::size_t kMaxDirectoryName = 230;

}  // namespace

Admission::Admission(Ledger& ledger, const SearchHooks& hooks, RetentionEnforcer& retention,
                     const TrialRuns& runs, TrialLauncher& launcher, const Lifecycle& lifecycle,
                     RunInBackground background)
    : ledger_(ledger),
      state_(ledger.state()),
      hooks_(hooks),
      retention_(retention),
      runs_(runs),
      launcher_(launcher),
      lifecycle_(lifecycle),
      background_(std::move(background)),
      source_(std::in_place, ledger, background_) {}

bool Admission::step(Now now) {
  if (launcher_.at_concurrency_limit()) return false;
  if (launcher_.try_start_rescaled(now) != nullptr) return true;
  if (hooks_.choose) return step_with_user_scheduler(now);
  // A pending trial keeps its place in line even while its writes finish, so the order in which
  // trials run does not depend on the speed of the disk.
  const std::set<std::size_t>& pending = state_.pending();
  if (!pending.empty()) return launcher_.try_start(state_.trial(*pending.begin()), now);
  launcher_.expect_new_trial();
  return launcher_.has_capacity_for_new_trial() && admit();
}

bool Admission::step_with_user_scheduler(Now now) {
  const std::set<std::size_t>& pending = state_.pending();
  for (const std::size_t index : pending) {
    if (state_.trial(index).chosen) return launcher_.try_start(state_.trial(index), now);
  }
  if (!launcher_.has_capacity_for_new_trial()) return false;
  const std::size_t ahead = hooks_.suggest || source_->learns() ? 1 : kMaxPendingToChoose;
  if (pending.size() < ahead && may_create()) {
    if (create_trial()) return true;
    if (waits_for_sampler()) return false;
  }
  if (pending.empty() && state_.count(TrialStatus::kPaused) == 0) return false;
  const std::optional<std::size_t> index = hooks_.choose({}).optional_count();
  if (!index) return false;
  const TrialStatus status = state_.trial(*index).status;
  if (status != TrialStatus::kPending && status != TrialStatus::kPaused) return false;
  ledger_.record(fact::Chosen{*index});
  return true;
}

bool Admission::admit() {
  SchedulerContext context = scheduler_context();
  std::optional<SchedulerAction> action = ledger_.scheduler().next(context);
  if (!action && context.more_trials) {
    if (waits_for_writes()) return false;
    if (give_up_paused_trial(context)) return true;
    const bool asks_searcher = may_create();
    if (asks_searcher && create_trial()) return true;
    if (waits_for_sampler()) return false;
    // The scheduler wanted a new trial and none can be made, so it turns to its paused ones.
    context.more_trials = false;
    action = ledger_.scheduler().next(context);
    // Paused trials are stopped only if nothing runs, since the searcher may be waiting for that.
    const bool is_stuck = asks_searcher && runs_.empty();
    if (action && action->kind != SchedulerAction::Kind::kResume && !is_stuck) return false;
  }
  return action && apply_action(*action);
}

// Without this wait, a slow disk would let any number of trials start before the budget saw them.
bool Admission::waits_for_writes() const {
  if (!state_.settings().retention.max_bytes || !has_uncreated_trials()) return false;
  const auto writing =
      std::ranges::count_if(runs_, [](const auto& each) { return !each.second.has_worker(); });
  return writing > 0 && !retention_.has_room_for(static_cast<std::size_t>(writing));
}

// Stops the weakest paused trial, if the paused ones are what keeps new trials from starting.
bool Admission::give_up_paused_trial(const SchedulerContext& context) {
  if (!is_admitting() || retention_.budget_problem().empty()) return false;
  const std::vector<std::size_t> trials = ledger_.scheduler().expendable(context);
  if (trials.empty() || !retention_.would_fit_without(trials)) return false;
  if (!apply_action({SchedulerAction::Kind::kStop, trials.front()})) return false;
  ledger_.warn({"budget", "",
                "max_bytes has no room for more paused trials, so the weakest are stopped to let "
                "new ones start. Raise max_bytes to keep them until they may be promoted."});
  return true;
}

// Returns false if the action has to wait.
bool Admission::apply_action(const SchedulerAction& action) {
  if (action.kind == SchedulerAction::Kind::kAdvance) {
    ledger_.record(fact::Advanced{action.subject});
    return true;
  }
  const Trial& trial = state_.trial(action.subject);
  if (trial.status != TrialStatus::kPaused) return false;
  if (action.kind == SchedulerAction::Kind::kStop) {
    ledger_.record(fact::Stopped{trial.index, stop_reason(StopCause::kScheduler)});
    retention_.apply(trial);
  } else if (action.donor) {
    return clone_from(trial, *action.donor);
  } else {
    ledger_.record(fact::Resumed{trial.index});
  }
  return true;
}

// A generation begins only from a committed checkpoint, and only when the last generation's writes
// are done, so no kill can leave a clone without its source.
bool Admission::clone_from(const Trial& trial, const ResultRef& result) {
  const Trial& donor = state_.trial(result.trial);
  const TrialCheckpoint* source = donor.checkpoint_at(result);
  const bool is_there = source != nullptr && source->committed();
  const bool is_coming = runs_.contains(donor.index) || donor.status == TrialStatus::kPending;
  if (runs_.contains(trial.index) || (!is_there && is_coming)) return false;
  if (!is_there) {
    ledger_.notify(text("Trial {} goes on as it is, since the checkpoint of trial {} is lost.",
                        trial.id, donor.id));
    ledger_.record(fact::Resumed{trial.index});
    return true;
  }
  Random random = state_.settings().random("explore").fork(trial.index).fork(trial.generation());
  Value::List redraw;
  Value config = ledger_.scheduler().explore(
      trial.index, donor.generations[source->generation].config, random, redraw);
  const std::vector<Warning> out_of_range = ledger_.scheduler().out_of_range(config);
  if (hooks_.explore) {
    config = hooks_.explore(
        Value::Map{{"config", std::move(config)}, {"redraw", redraw}, {"seed", random.seed32()}});
  }
  // The user's own function may bring a value back, or take one outside on purpose.
  for (const Warning& warning : ledger_.scheduler().out_of_range(config)) {
    if (std::ranges::count(out_of_range, warning.subject, &Warning::subject) > 0) {
      ledger_.warn(warning);
    }
  }
  check_config_size(config, "The clone's config");
  ledger_.record(clone_fact(trial.index, donor, *source, std::move(config)));
  return true;
}

// Returns false if the searcher has nothing to suggest.
bool Admission::create_trial() {
  readiness_ = source_->prepare_config(budget_left());
  if (readiness_ != TrialSource::Readiness::kReady) return false;
  fact::Created created{state_.trials().size(), source_->next_config()};
  if (is_space_exhausted(created.config)) {
    ledger_.notify("Every config of the space has been tried. To repeat some, set num_samples.");
    searcher_ = Searcher::kFinished;
    return false;
  }
  if (hooks_.suggest) {
    created.config = hooks_.suggest(
        Value::Map{{"id", state_.trial_id(created.trial)}, {"config", std::move(created.config)}});
    searcher_ = Searcher::kSuggested;
    if (created.config.is_null()) searcher_ = Searcher::kDeclined;
    if (created.config == "finished") searcher_ = Searcher::kFinished;
    if (searcher_ != Searcher::kSuggested) return false;
  }
  if (hooks_.compute_config) created.config = hooks_.compute_config(created.config);
  check_config_size(created.config, "A trial's config");
  if (hooks_.name_trial) name_trial(created);
  ledger_.record(std::move(created));
  note_convergence();
  return true;
}

// A sampler that learns repeats a config only when it has no other.
bool Admission::is_space_exhausted(const Value& proposal) const {
  const Settings& settings = state_.settings();
  if (settings.num_samples || !settings.ends_by_itself() || !source_->is_proposing()) return false;
  return std::ranges::any_of(state_.trials(),
                             [&](const Trial& trial) { return trial.config() == proposal; });
}

void Admission::note_convergence() {
  const Sampler* idle = sampler().stops_trials() && !has_converged_ ? sampler().if_idle() : nullptr;
  if (idle == nullptr || !has_uncreated_trials() || !idle->has_converged()) return;
  has_converged_ = true;
  ledger_.notify(
      text("Further search is unlikely to gain much: after {} trials, the later "
           "half of the training has barely improved on the best result. To end "
           "it here, run `waypost stop`.",
           state_.sampled()));
}

Budget Admission::budget_left() const {
  Budget budget = lifecycle_.budget_left();
  if (const auto trials = source_->remaining()) budget.trials = static_cast<double>(*trials);
  return budget;
}

void Admission::name_trial(fact::Created& created) const {
  const std::string id = state_.trial_id(created.trial);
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
  // If the directory is taken, the trial's id is added.
  created.directory = state_.is_directory_taken(wanted) ? text("{}_{}", wanted, id) : wanted;
}

SchedulerContext Admission::scheduler_context() const {
  return {has_uncreated_trials(), [this](std::size_t trial) { return !state_.trial(trial).held; }};
}

bool Admission::has_uncreated_trials() const {
  return source_->remaining() != 0U && searcher_ != Searcher::kFinished;
}

bool Admission::may_create() const {
  return has_uncreated_trials() && is_admitting() && retention_.budget_problem().empty();
}

std::optional<std::size_t> Admission::creatable_trials() const {
  return may_create() ? source_->remaining() : 0;
}

std::optional<std::size_t> Admission::total_trials() const {
  const std::optional<std::size_t> remaining = has_uncreated_trials() ? source_->remaining() : 0;
  return remaining ? std::optional(*remaining + state_.trials().size()) : std::nullopt;
}

}  // namespace waypost
