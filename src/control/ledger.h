#pragma once

#include <memory>
#include <set>
#include <vector>

#include "control/messages.h"
#include "state/experiment_state.h"

namespace waypost {

struct Now {
  double wall = 0;
  double steady = 0;
};

// Write the facts to the journal first, then carry out the commands.
struct Effects {
  std::vector<Fact> facts;
  std::vector<Command> commands;
  std::vector<std::string> notices;  // For the user.
};

// The state and the policy, kept in step with the facts. A new fact and a replayed one take the
// same path, which is what makes a resumed experiment the same experiment.
class Ledger {
 public:
  // Sees the state right after each fact. `is_first_report` marks a result that policies are to
  // observe.
  using Watcher = std::function<void(const ExperimentState&, const Fact&, bool is_first_report)>;

  void watch(Watcher watcher) { watcher_ = std::move(watcher); }
  void replay(const Fact& fact);
  void record(Fact fact);
  // Makes the facts that `act` records one record, with the answer that it returns.
  void record_command(const std::string& id, const std::function<Value()>& act);
  void order(Command command) { effects_.commands.push_back(std::move(command)); }
  void notify(std::string notice) { effects_.notices.push_back(std::move(notice)); }
  void notify_once(const std::string& topic, std::string notice);
  Effects take_effects() { return std::exchange(effects_, {}); }

  const ExperimentState& state() const { return *state_; }
  std::shared_ptr<const ExperimentState> shared_state() const { return state_; }
  const Settings& settings() const { return state_->settings(); }
  const Scheduler& scheduler() const { return *scheduler_; }

 private:
  void inform_policy(const Fact& fact, bool was_held);

  std::shared_ptr<ExperimentState> state_ = std::make_shared<ExperimentState>();
  std::unique_ptr<Scheduler> scheduler_;
  Watcher watcher_;
  Effects effects_;
  std::set<std::string> topics_;
};

}  // namespace waypost
