#include "control/lifecycle.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace waypost {
namespace {

// At a drain or a stop, a trial that has never saved gets this long to show that it does.
constexpr double kUnsavedGraceSeconds = 2;
constexpr std::size_t kSilentTrialsAtStart = 20;
constexpr std::size_t kSilentTrials = 200;

}  // namespace

void Lifecycle::drain(Now now) {
  runs_.drain();
  if (phase_ >= SearchPhase::kDraining) return;
  phase_ = SearchPhase::kDraining;
  draining_since_ = now.steady;
}

void Lifecycle::halt() {
  phase_ = SearchPhase::kHalted;
  for (auto& [index, run] : runs_) run.kill();
}

void Lifecycle::halt_if_fatal(const Trial& trial) {
  if (phase_ == SearchPhase::kHalted || trial.status != TrialStatus::kError) return;
  if (!runs_.fatal_error().empty()) {
    ledger_.notify(text("The search ends. {}", runs_.fatal_error()));
    halt();
  } else if (ledger_.settings().fail_fast) {
    ledger_.notify(text("Trial {} failed, and fail_fast ends the search.", trial.id));
    halt();
  }
}

void Lifecycle::set_stop_deadline(const Trial& trial, Now now) {
  stopping_since_.try_emplace(trial.index, now.steady);
}

void Lifecycle::on_worker_ended(const Trial& trial) {
  // A killed trial would otherwise run again, only to reach the iteration where it was stopped.
  if (stopping_since_.erase(trial.index) > 0 && trial.status == TrialStatus::kPending) {
    ledger_.record(fact::Finished{trial.index});
  }
  if (is_running() && trial.history.empty()) end_if_nothing_reports();
}

// Such trials spend none of an iteration_budget, so the search would never end.
void Lifecycle::end_if_nothing_reports() {
  const ExperimentState& state = ledger_.state();
  if (state.settings().num_samples || !state.settings().ends_by_itself()) return;
  const std::size_t limit = state.results() == 0 ? kSilentTrialsAtStart : kSilentTrials;
  const std::vector<std::size_t>& ended = state.recent_endings();
  const auto is_silent = [&](std::size_t index) { return state.trial(index).history.empty(); };
  if (ended.size() < limit || !std::ranges::all_of(std::span(ended).last(limit), is_silent)) return;
  ledger_.notify(
      text("The search ends, since {} trials in a row have ended without a result. Fix "
           "the cause, and resume.",
           limit));
  end();
}

void Lifecycle::tick(Now now) {
  if (phase_ == SearchPhase::kHalted) return;
  enforce_budgets(now);
  enforce_stop_deadlines(now);
  if (phase_ == SearchPhase::kDraining) enforce_drain_deadline(now);
}

Budget Lifecycle::budget_left() const {
  const Settings& settings = ledger_.settings();
  const ExperimentState& state = ledger_.state();
  Budget left;
  if (settings.iteration_budget) {
    left.results =
        static_cast<double>(*settings.iteration_budget) - static_cast<double>(state.results());
  }
  if (settings.time_budget_s) {
    left.seconds = *settings.time_budget_s - state.earlier_seconds() - elapsed_;
  }
  return left;
}

void Lifecycle::enforce_budgets(Now now) {
  elapsed_ = now.steady - opened_at_;
  const Budget left = budget_left();
  if (phase_ >= SearchPhase::kDraining || (left.seconds > 0 && left.results > 0)) return;
  const Settings& settings = ledger_.settings();
  ledger_.notify(text("{} is spent. Raise it and resume to go on.",
                      left.results > 0
                          ? text("time_budget_s of {:g}", settings.time_budget_s.value_or(0))
                          : text("iteration_budget of {}", settings.iteration_budget.value_or(0))));
  if (settings.searcher.stops_trials && !settings.searcher.max_t &&
      ledger_.state().count(TrialStatus::kTerminated) == 0) {
    ledger_.notify("No trial has ended by itself. If none ever does, give AutoSearch a max_t.");
  }
  drain(now);
}

void Lifecycle::enforce_stop_deadlines(Now now) {
  for (const auto& [index, since] : stopping_since_) {
    TrialRun& run = runs_.at(index);
    const double grace = run.can_save() ? INFINITY : kUnsavedGraceSeconds;
    if (now.steady - since >= std::min(grace, ledger_.settings().exit_deadline_s)) run.kill();
  }
}

void Lifecycle::enforce_drain_deadline(Now now) {
  const double waited = now.steady - draining_since_;
  const double deadline = ledger_.settings().exit_deadline_s;
  std::size_t workers = 0;
  for (auto& [index, run] : runs_) {
    if (waited >= kUnsavedGraceSeconds && !run.can_save()) run.kill();
    if (run.has_worker()) ++workers;
  }
  if (waited < deadline) return;
  if (workers > 0) {
    ledger_.notify(
        text("{} trial(s) reached no save point within {:g} s, and will resume from "
             "earlier. WAYPOST_EXIT_DEADLINE_S sets that time.",
             workers, deadline));
  }
  halt();
}

}  // namespace waypost
