#pragma once

#include <array>
#include <deque>

#include "control/settings.h"
#include "control/trial.h"

namespace waypost {

struct Session {
  std::string host;
  std::string address;
};

// An experiment as its facts describe it. Controllers and readers share this one interpretation.
class ExperimentState {
 public:
  void apply(const Fact& fact);

  bool opened() const { return !sessions_.empty(); }
  const Settings& settings() const { return settings_; }
  const Session& session(std::size_t index) const { return sessions_.at(index); }
  const std::deque<Trial>& trials() const { return trials_; }
  const Trial& trial(std::size_t index) const;
  std::string trial_name(const Trial& trial) const { return settings_.trainable + "_" + trial.id; }

  std::size_t count(TrialStatus status) const { return counts_[static_cast<std::size_t>(status)]; }
  // Trials in the order in which they ended, since the experiment was last opened.
  const std::vector<std::size_t>& recent_endings() const { return recent_endings_; }

 private:
  template <class Change>
  void change_trial(std::size_t index, const Change& change);
  void interrupt_all();

  Settings settings_;
  std::vector<Session> sessions_;
  std::deque<Trial> trials_;
  std::array<std::size_t, kTrialStatusCount> counts_{};
  std::vector<std::size_t> recent_endings_;
};

}  // namespace waypost
