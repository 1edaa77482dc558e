#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "state/settings.h"
#include "state/trial.h"

namespace waypost {

struct Host {
  std::string name;
  std::string address;

  bool operator==(const Host&) const = default;
};

// An experiment as its facts describe it. Controllers and readers share this one interpretation.
//
// It owns its trials, and a reference to a trial stays valid as long as the state does. Any number
// of threads may read it at once, but a change needs exclusive access.
class ExperimentState {
 public:
  // Throws kDamaged if the fact contradicts the earlier ones.
  void apply(const Fact& fact);
  // Calls Trial::skip_results on the trial with that index.
  void skip_results(std::size_t index, std::span<const double> seconds);

  bool opened() const { return !hosts_.empty(); }
  const Settings& settings() const { return settings_; }
  const Host& host(std::size_t index) const { return hosts_.at(index); }
  const std::deque<Trial>& trials() const { return trials_; }
  const Trial& trial(std::size_t index) const;
  // The trial need not have been created yet.
  std::string trial_id(std::size_t index) const;
  // Returns whether the user's trial_dirname_creator has given this name to a trial's directory.
  bool is_directory_taken(const std::string& name) const { return directories_.contains(name); }

  std::size_t count(TrialStatus status) const { return counts_[static_cast<std::size_t>(status)]; }
  // Lists the trials that have ended since the experiment was last opened, in that order.
  const std::vector<std::size_t>& recent_endings() const { return recent_endings_; }
  // Returns the newest committed state of a trial's generation, with the trial that owns it. A
  // clone that has not saved has its donor's state. Both are null if there is no state.
  std::pair<const Trial*, const TrialCheckpoint*> latest_state(const Trial& trial,
                                                               std::size_t generation) const;
  // Lists the trials that wait for nothing but a slot.
  const std::set<std::size_t>& pending() const { return pending_; }
  // Counts the trials that were drawn from the space, rather than cloned.
  std::size_t sampled() const { return sampled_; }
  // Counts the rows of all histories. An iteration that ran again counts once.
  std::size_t results() const { return results_; }
  // Returns what commands such as `extend` have changed about how new trials are made.
  const fact::Amended& amendments() const { return amendments_; }
  const Value& space() const;
  // Returns the total duration of the runs before the current one.
  double earlier_seconds() const { return earlier_seconds_; }
  // Returns null unless that command has been carried out.
  const Value* answer_to(const std::string& command_id) const;

 private:
  void add_trial(std::size_t index);
  void create(const fact::Created& created);
  void clone(const fact::Cloned& cloned);
  void amend(const fact::Amended& amended);
  void end_session();
  std::size_t index_of(const Host& host);
  template <class Change>
  void change_trial(std::size_t index, const Change& change);

  Settings settings_;
  std::vector<Host> hosts_;
  std::size_t driver_host_ = 0;  // The host of the latest driver, as an index into `hosts_`.
  std::deque<Trial> trials_;
  std::array<std::size_t, kTrialStatusCount> counts_{};
  std::vector<std::size_t> recent_endings_;
  std::set<std::size_t> pending_;
  std::set<std::string> directories_;
  std::size_t sampled_ = 0;
  std::size_t results_ = 0;
  fact::Amended amendments_;
  std::map<std::string, Value> answers_;
  double earlier_seconds_ = 0;
  double opened_at_ = 0;
  double last_heard_at_ = 0;
};

struct HistoryChange {
  std::size_t trial = 0;
  std::size_t unchanged_rows = 0;  // The history's first rows, which are as they were.
};

// Says what a fact that has just been applied may have done to a trial's Trial::current_rows, for
// views that keep a copy of them. Returns nothing if the fact does not name a trial.
std::optional<HistoryChange> history_change(const ExperimentState& state, const Fact& fact);

}  // namespace waypost
