#include "driver/event_translator.h"

#include "base/overloaded.h"
#include "search/space.h"
#include "state/result_view.h"
#include "state/summary.h"

namespace waypost {

void EventTranslator::note(const ExperimentState& state, const Fact& fact, bool is_first_report) {
  const auto reopen = [&](const Trial& trial) {
    Told& told = told_[trial.index];
    if (told.ended || told.status == TrialStatus::kError) tell("reopened", trial);
    told.ended = told.completed = false;
  };
  bool is_stopped = false;
  std::visit(
      Overloaded{
          [&](const fact::Created& made) { tell_config(state, state.trial(made.trial), true); },
          [&](const fact::Cloned& clone) { tell_config(state, state.trial(clone.trial), false); },
          [&](const fact::Chosen& chosen) { tell("chosen", state.trial(chosen.trial)); },
          [&](const fact::Reopened& reopened) { reopen(state.trial(reopened.trial)); },
          [&](const fact::Extended& extended) { reopen(state.trial(extended.trial)); },
          [&](const fact::Started& started) {
            const Trial& trial = state.trial(started.trial);
            told_[trial.index].completed = false;
            const TrialResult* last = trial.result_at(trial.generation(), trial.iteration);
            tell("started", trial,
                 {{"resources", started.resources},
                  {"result", last != nullptr ? ResultView(trial, *last).all_keys(state) : Value()},
                  {"restored", started.checkpoint || trial.origin()}});
          },
          [&](const fact::Reported& report) {
            const Trial& trial = state.trial(report.trial);
            const ResultView view(trial, *trial.result_at(report.generation, report.iteration));
            tell("result", trial,
                 {{"result", view.all_keys(state)},
                  {"decision", decision_name(report.decision)},
                  {"advice", report.advice},
                  {"is_news", is_first_report}});
            is_stopped = report.decision == Decision::kStop;
          },
          [&](const fact::Committed& committed) {
            tell("saved", state.trial(committed.trial), {{"name", committed.name}});
          },
          [&](const fact::Failed& failed) {
            told_[failed.trial].completed = false;
            tell("failed", state.trial(failed.trial),
                 {{"error", failed.error}, {"retry", failed.retry}});
          },
          [](const auto& /*other*/) {}},
      fact);
  std::visit(
      [&]<class F>(const F& any) {
        if constexpr (requires { any.trial; }) {
          tell_status(state.trial(any.trial), is_stopped);
        } else if constexpr (std::is_same_v<F, fact::Opened> || std::is_same_v<F, fact::Closed>) {
          for (const Trial& trial : state.trials()) tell_status(trial, false);
        }
      },
      fact);
}

void EventTranslator::tell(std::string_view event, const Trial& trial, Value::Map details) {
  details.emplace_back("event", event);
  details.emplace_back("trial", trial.index);
  events_.emplace_back(std::move(details));
}

void EventTranslator::tell_config(const ExperimentState& state, const Trial& trial, bool drawn) {
  if (told_.empty()) varying_paths_ = Space(state.space()).varying_paths();
  Value::Map details{{"config", trial.config()},
                     {"parameters", summarize_parameters(trial.config(), varying_paths_)}};
  if (trial.index < told_.size()) {
    tell("changed", trial, std::move(details));
    return;
  }
  told_.emplace_back();
  details.insert(
      details.end(),
      {{"id", trial.id}, {"name", trial.name}, {"directory", trial.directory}, {"drawn", drawn}});
  tell("created", trial, std::move(details));
}

// A stop ends a trial at the decision, without waiting for its process to exit.
void EventTranslator::tell_status(const Trial& trial, bool is_stopped) {
  Told& told = told_.at(trial.index);
  const bool is_terminated = trial.status == TrialStatus::kTerminated;
  if ((is_stopped || is_terminated || trial.status == TrialStatus::kSaving) &&
      !std::exchange(told.ended, true)) {
    tell("ended", trial);
  }
  if ((is_terminated || (is_stopped && !trial.has_unwritten())) &&
      !std::exchange(told.completed, true)) {
    tell("completed", trial);
  }
  TrialStatus status = trial.status == TrialStatus::kSaving ? TrialStatus::kRunning : trial.status;
  if (told.completed) status = TrialStatus::kTerminated;
  if (status == told.status && trial.held == told.held) return;
  told.status = status;
  told.held = trial.held;
  tell("status", trial, {{"status", status_name(status)}, {"held", trial.held}});
}

}  // namespace waypost
