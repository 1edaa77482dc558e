#pragma once

#include "state/experiment_state.h"

namespace waypost {

// Retells facts as the events that callbacks and the user's own policies hear of. Each has "event"
// and "trial". The same facts give the same events, live or replayed.
//
//   created   "id", "name", "directory", "config", "parameters", and "drawn" unless it is a clone
//   changed   "config" and "parameters" of a new generation
//   chosen
//   started   "resources", and "restored" if it has a checkpoint
//   result    "result", "decision", "advice", and "is_first_report" unless the iteration ran before
//   saved     the checkpoint's "name"
//   ended     it has nothing left to run
//   completed and nothing left to write
//   failed    "error", "retry"
//   reopened  it had ended or failed, and runs again
//   status    "status" and "held", after any of the above that changed them
class EventTranslator {
 public:
  void note(const ExperimentState& state, const Fact& fact, bool is_first_report);
  Value::List take() { return std::exchange(events_, {}); }

 private:
  struct Told {
    TrialStatus status = TrialStatus::kPending;
    bool held = false;
    bool ended = false;
    bool completed = false;
  };

  void tell(std::string_view event, const Trial& trial, Value::Map details = {});
  void tell_config(const ExperimentState& state, const Trial& trial, bool drawn);
  void tell_status(const Trial& trial, bool is_stopped);

  std::vector<std::string> varying_paths_;
  std::vector<Told> told_;
  Value::List events_;
};

}  // namespace waypost
