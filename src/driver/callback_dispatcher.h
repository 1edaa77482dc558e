#pragma once

#include <limits>

#include "control/controller.h"
#include "driver/event_translator.h"
#include "experiment/experiment_directory.h"

namespace waypost {

// Sends a search's events to the user's code, such as callbacks and policies, in batches. The
// Driver owns it, and whatever the hook refers to must outlive it. It is not thread-safe.
class CallbackDispatcher {
 public:
  // `listen` takes {"events", "replayed", "total"}, and returns the user's requests to the
  // controller.
  explicit CallbackDispatcher(Hook listen) : listen_(std::move(listen)) {}

  // Replays the journal's events. It calls `listen_directly`, because it runs on the thread that
  // would otherwise have to serve the hook.
  void replay(const ExperimentDirectory& directory, const Hook& listen_directly);
  void note(const ExperimentState& state, const Fact& fact, bool is_first_report) {
    translator_.note(state, fact, is_first_report);
  }
  // Sends the events that `note` has queued, and returns the user's requests. With no events, it
  // calls the hook only a few times a second, and otherwise returns null. `on_trial_end` runs first
  // if a trial has ended.
  Value dispatch(std::optional<std::size_t> total_trials, double steady_time,
                 const std::function<void()>& on_trial_end);

 private:
  Hook listen_;
  EventTranslator translator_;
  double last_call_at_ = -std::numeric_limits<double>::infinity();
};

}  // namespace waypost
