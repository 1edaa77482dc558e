#pragma once

#include "schedule/scheduler.h"

namespace waypost {

// Synchronous HyperBand. Trials fill a cycle of brackets, which range from few trials with a long
// first round to many trials with a short one. Once all trials of a bracket have paused at its
// milestone, the best 1/reduction_factor continue to the next milestone and the others stop.
// Li et al., "Hyperband: A Novel Bandit-Based Approach to Hyperparameter Optimization", JMLR 2018.
class HyperBand final : public Scheduler {
 public:
  HyperBand(const Value& description, Objective objective);

  Decision decide(const ReportedResult& result, const SchedulerContext& context) const override;
  std::optional<SchedulerAction> next(const SchedulerContext& context) const override;
  void advance(std::size_t group) override;

 private:
  struct Bracket {
    std::size_t vacancies = 0;  // How many more new trials the bracket takes.
    std::size_t halvings_left = 0;
    double milestone = 0;  // The time at which the present round ends.
    // The trials that are still in the bracket. Each has a score once it reaches the milestone.
    std::map<std::size_t, std::optional<Score>> members;
    std::size_t at_milestone = 0;  // How many members have a score.
  };

  void on_added(std::size_t trial) override;
  void on_result(const ReportedResult& result) override;
  void on_resumed(std::size_t trial, ResumeKind /*kind*/) override { promoted_.erase(trial); }
  void on_removed(std::size_t trial) override;

  Bracket open_bracket();
  bool has_reached_milestone(const ReportedResult& result) const;
  void leave_bracket(std::size_t trial);

  double max_t_;
  double reduction_factor_;
  bool stop_last_trials_;
  Objective objective_;
  std::size_t brackets_per_cycle_ = 0;       // The paper's s_max + 1.
  std::size_t next_in_sequence_ = 0;         // Counts the brackets that were opened or skipped.
  std::map<std::size_t, Bracket> brackets_;  // The key is the group that a kAdvance action names.
  std::map<std::size_t, std::size_t> bracket_of_;  // Maps a trial to its key in brackets_.
  std::set<std::size_t> promoted_;                 // The paused trials that are to resume.
  std::set<std::size_t> eliminated_;               // The trials that are to stop.
};

}  // namespace waypost
