#include "driver/event_translator.h"

#include "base/overloaded.h"
#include "search/space.h"
#include "state/result_view.h"
#include "state/summary.h"

namespace waypost {

void EventTranslator::note(const ExperimentState& state, const Fact& fact, bool is_first_report) {
  const auto reopen = [&](const Trial& trial) {
    Emitted& emitted = emitted_[trial.index];
    if (emitted.ended || emitted.status == TrialStatus::kError) emit("reopened", trial);
    emitted.ended = emitted.completed = false;
  };
  bool is_stopped = false;
  std::visit(
      Overloaded{
          [&](const fact::Created& made) {
            emit_config(state, state.trial(made.trial), ConfigSource::kDrawn);
          },
          [&](const fact::Cloned& clone) {
            emit_config(state, state.trial(clone.trial), ConfigSource::kCloned);
          },
          [&](const fact::Chosen& chosen) { emit("chosen", state.trial(chosen.trial)); },
          [&](const fact::Reopened& reopened) { reopen(state.trial(reopened.trial)); },
          [&](const fact::Extended& extended) { reopen(state.trial(extended.trial)); },
          [&](const fact::Started& started) {
            const Trial& trial = state.trial(started.trial);
            emitted_[trial.index].completed = false;
            const TrialResult* last = trial.result_at(trial.generation(), trial.iteration);
            emit("started", trial,
                 {{"resources", started.resources},
                  {"result", last != nullptr ? ResultView(trial, *last).all_keys(state) : Value()},
                  {"restored", started.checkpoint || trial.origin()}});
          },
          [&](const fact::Reported& report) {
            const Trial& trial = state.trial(report.trial);
            const ResultView view(trial, *trial.result_at(report.generation, report.iteration));
            emit("result", trial,
                 {{"result", view.all_keys(state)},
                  {"decision", decision_name(report.decision)},
                  {"advice", report.advice},
                  {"is_first_report", is_first_report}});
            is_stopped = report.decision == Decision::kStop;
          },
          [&](const fact::Committed& committed) {
            emit("saved", state.trial(committed.trial), {{"name", committed.name}});
          },
          [&](const fact::Failed& failed) {
            emitted_[failed.trial].completed = false;
            emit("failed", state.trial(failed.trial),
                 {{"error", failed.error}, {"retry", failed.retry}});
          },
          [](const auto& /*other*/) {}},
      fact);
  std::visit(
      [&]<class F>(const F& any) {
        if constexpr (requires { any.trial; }) {
          emit_status(state.trial(any.trial), is_stopped);
        } else if constexpr (std::is_same_v<F, fact::Opened> || std::is_same_v<F, fact::Closed>) {
          for (const Trial& trial : state.trials()) emit_status(trial, is_stopped);
        }
      },
      fact);
}

void EventTranslator::emit(std::string_view event, const Trial& trial, Value::Map details) {
  details.emplace_back("event", event);
  details.emplace_back("trial", trial.index);
  events_.emplace_back(std::move(details));
}

void EventTranslator::emit_config(const ExperimentState& state, const Trial& trial,
                                  ConfigSource source) {
  if (emitted_.empty()) varying_paths_ = Space(state.space()).varying_paths();
  Value::Map details{{"config", trial.config()},
                     {"parameters", summarize_parameters(trial.config(), varying_paths_)}};
  if (trial.index < emitted_.size()) {
    emit("changed", trial, std::move(details));
    return;
  }
  emitted_.emplace_back();
  details.insert(details.end(), {{"id", trial.id},
                                 {"name", trial.name},
                                 {"directory", trial.directory},
                                 {"drawn", source == ConfigSource::kDrawn}});
  emit("created", trial, std::move(details));
}

// A stop ends a trial at the decision, without waiting for its process to exit.
void EventTranslator::emit_status(const Trial& trial, bool is_stopped) {
  Emitted& emitted = emitted_.at(trial.index);
  const bool is_terminated = trial.status == TrialStatus::kTerminated;
  if ((is_stopped || is_terminated || trial.status == TrialStatus::kSaving) &&
      !std::exchange(emitted.ended, true)) {
    emit("ended", trial);
  }
  if ((is_terminated || (is_stopped && !trial.has_unwritten())) &&
      !std::exchange(emitted.completed, true)) {
    emit("completed", trial);
  }
  TrialStatus status = trial.status == TrialStatus::kSaving ? TrialStatus::kRunning : trial.status;
  if (emitted.completed) status = TrialStatus::kTerminated;
  if (status == emitted.status && trial.held == emitted.held) return;
  emitted.status = status;
  emitted.held = trial.held;
  emit("status", trial, {{"status", status_name(status)}, {"held", trial.held}});
}

}  // namespace waypost
