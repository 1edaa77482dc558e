#pragma once

#include "state/experiment_state.h"

namespace waypost {

// Translates facts into the events that callbacks and the user's own policies receive. The same
// facts give the same events, live or replayed. The CallbackDispatcher owns it. It is not
// thread-safe.
//
// Every event has "event" and "trial". The kinds, and their other fields, are:
//
//   created   "id", "name", "directory", "config", "parameters", and "drawn" unless it is a clone
//   changed   "config" and "parameters" of a new generation
//   chosen    the scheduler has picked the trial to run
//   started   "resources", the last "result", and "restored" if the trial has a checkpoint
//   result    "result", "decision", "advice", and "is_first_report" unless the iteration ran before
//   saved     the checkpoint's "name"
//   ended     the trial has nothing left to run
//   completed the trial has ended, and has nothing left to write
//   failed    "error", "retry"
//   reopened  the trial had ended or failed, and runs again
//   status    "status" and "held", after any fact that changed them
class EventTranslator {
 public:
  void note(const ExperimentState& state, const Fact& fact, bool is_first_report);
  Value::List take() { return std::exchange(events_, {}); }

 private:
  enum class ConfigSource : std::uint8_t { kDrawn, kCloned };
  // What the events so far have said about one trial.
  struct Emitted {
    TrialStatus status = TrialStatus::kPending;
    bool held = false;
    bool ended = false;
    bool completed = false;
  };

  void emit(std::string_view event, const Trial& trial, Value::Map details = {});
  void emit_config(const ExperimentState& state, const Trial& trial, ConfigSource source);
  void emit_status(const Trial& trial, bool is_stopped);

  std::vector<std::string> varying_paths_;
  std::vector<Emitted> emitted_;
  Value::List events_;
};

}  // namespace waypost
