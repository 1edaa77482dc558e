#pragma once

#include <memory>
#include <set>
#include <vector>

#include "base/warning.h"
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
  std::vector<std::string> notices;  // Messages for the user.
};

// Keeps an experiment's state and its scheduler in step with the facts, and collects the effects of
// new ones. A new fact and a replayed one take the same path, which is what makes a resumed
// experiment the same experiment. The state keeps its address when the ledger is moved. It is not
// thread-safe.
class Ledger {
 public:
  // Sees the state right after each fact. `is_first_report` marks a result that policies are to
  // observe.
  using Watcher = std::function<void(const ExperimentState&, const Fact&, bool is_first_report)>;

  void watch(Watcher watcher) { watcher_ = std::move(watcher); }
  // Applies a fact that the journal already holds.
  void replay(const Fact& fact);
  // Applies a new fact, and adds it to the effects.
  void record(Fact fact);
  // Runs `act`, and wraps the facts that it records, and the answer that it returns, in one fact. A
  // kill then keeps all of them or none.
  void record_command(const std::string& id, const std::function<Value()>& act);
  void order(Command command) { effects_.commands.push_back(std::move(command)); }
  void notify(std::string notice) { effects_.notices.push_back(std::move(notice)); }
  void notify_once(const std::string& topic, std::string notice);
  // Shows a warning once for each topic, unless the user has silenced it.
  void warn(const Warning& warning);
  void silence(SilencedWarnings silenced) { silenced_ = std::move(silenced); }
  Effects take_effects() { return std::exchange(effects_, {}); }

  const ExperimentState& state() const { return *state_; }
  std::shared_ptr<const ExperimentState> shared_state() const { return state_; }
  const Settings& settings() const { return state_->settings(); }
  const Scheduler& scheduler() const { return *scheduler_; }

 private:
  void start_scheduler();
  void inform_scheduler(const Fact& fact);

  std::shared_ptr<ExperimentState> state_ = std::make_shared<ExperimentState>();
  std::unique_ptr<Scheduler> scheduler_;
  Watcher watcher_;
  Effects effects_;
  SilencedWarnings silenced_;
  std::set<std::string> topics_;  // The topics that notify_once has been called with.
};

}  // namespace waypost
