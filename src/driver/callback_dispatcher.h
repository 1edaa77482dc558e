#pragma once

#include "control/controller.h"
#include "driver/event_translator.h"
#include "experiment/experiment_directory.h"

namespace waypost {

// Keeps the user's own code, such as callbacks and policies, informed of a search.
class CallbackDispatcher {
 public:
  // `listen` takes {"events", "replayed", "total"}, and gives requests for Controller::grant.
  explicit CallbackDispatcher(Hook listen) : listen_(std::move(listen)) {}

  // Tells all that the journal holds, through `listen_directly`.
  void tell_past(const ExperimentDirectory& directory, const Hook& listen_directly);
  void note(const ExperimentState& state, const Fact& fact, bool is_first_report) {
    translator_.note(state, fact, is_first_report);
  }
  // Tells what has been noted, and returns the requests. It also calls now and then when there is
  // nothing to tell, and otherwise returns null. `on_trial_end` runs first if a trial has ended.
  Value tell(std::optional<std::size_t> total_trials, double steady_time,
             const std::function<void()>& on_trial_end);

 private:
  Hook listen_;
  EventTranslator translator_;
  double told_at_ = -INFINITY;
};

}  // namespace waypost
