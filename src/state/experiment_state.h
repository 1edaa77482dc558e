#pragma once

#include <array>
#include <deque>
#include <map>

#include "state/settings.h"
#include "state/trial.h"

namespace waypost {

struct Host {
  std::string name;
  std::string address;

  bool operator==(const Host&) const = default;
};

// An experiment as its facts describe it. Controllers and readers share this one interpretation.
class ExperimentState {
 public:
  void apply(const Fact& fact);
  void pass_over(std::size_t index, std::span<const double> seconds);

  bool opened() const { return !hosts_.empty(); }
  const Settings& settings() const { return settings_; }
  const Host& host(std::size_t index) const { return hosts_.at(index); }
  const std::deque<Trial>& trials() const { return trials_; }
  const Trial& trial(std::size_t index) const;
  // Also of one that is yet to be created.
  std::string trial_id(std::size_t index) const;
  // Whether the user's function has given this name to a trial's directory.
  bool is_directory_taken(const std::string& name) const { return directories_.contains(name); }

  std::size_t count(TrialStatus status) const { return counts_[static_cast<std::size_t>(status)]; }
  // Trials in the order in which they ended, since the experiment was last opened.
  const std::vector<std::size_t>& recent_endings() const { return recent_endings_; }
  // The trial's newest state on disk, and the trial that owns it: a clone that has not saved has
  // its donor's. Null if there is none.
  std::pair<const Trial*, const TrialCheckpoint*> latest_state(const Trial& trial,
                                                               std::size_t generation) const;
  // Those that wait for nothing but a slot.
  const std::set<std::size_t>& pending() const { return pending_; }
  // How many trials were drawn from the space, rather than cloned.
  std::size_t sampled() const { return sampled_; }
  // What `extend` and the like have changed about new trials.
  const fact::Amended& amendments() const { return amendments_; }
  const Value& space() const;
  // Of all the runs before this one.
  double earlier_seconds() const { return earlier_seconds_; }
  // Null unless that command has been carried out.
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
  std::size_t own_host_ = 0;  // The latest controller's.
  std::deque<Trial> trials_;
  std::array<std::size_t, kTrialStatusCount> counts_{};
  std::vector<std::size_t> recent_endings_;
  std::set<std::size_t> pending_;
  std::set<std::string> directories_;
  std::size_t sampled_ = 0;
  fact::Amended amendments_;
  std::map<std::string, Value> answers_;
  double earlier_seconds_ = 0;
  double opened_at_ = 0;
  double last_heard_at_ = 0;
};

}  // namespace waypost
