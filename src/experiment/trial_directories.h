#pragma once

#include <optional>
#include <string>

#include "experiment/experiment_directory.h"
#include "state/experiment_state.h"

namespace waypost {

// The id and the directory name of each trial, built from the few facts that decide them.
//
// It owns its data. Only one thread at a time may use it.
class TrialDirectories {
 public:
  // Ignores the facts that do not open the experiment or add a trial.
  void apply(const Fact& fact);

  std::size_t size() const { return state_.trials().size(); }
  const std::string& id(std::size_t trial) const { return state_.trial(trial).id; }
  const std::string& name(std::size_t trial) const { return state_.trial(trial).directory; }

 private:
  ExperimentState state_;
};

// Returns the directory name of the trial that has this id or directory name, if there is one. It
// reads the journal only as far as the trial's creation, and skips the results on the way.
std::optional<std::string> find_trial_directory(const ExperimentDirectory& directory,
                                                const std::string& trial);

}  // namespace waypost
