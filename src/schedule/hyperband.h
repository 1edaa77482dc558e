#pragma once

#include "schedule/scheduler.h"

namespace waypost {

// Synchronous HyperBand. Li et al., "Hyperband: A Novel Bandit-Based Approach to Hyperparameter
// Optimization", JMLR 2018.
class HyperBand final : public Scheduler {
 public:
  HyperBand(const Value& description, Objective objective);

  Decision decide(const ReportedResult& result, const SchedulerContext& context) const override;
  std::optional<SchedulerAction> next(const SchedulerContext& context) const override;
  void advance(std::size_t group) override;

 private:
  struct Bracket {
    std::size_t vacancies = 0;
    std::size_t halvings_left = 0;
    double milestone = 0;
    // Those still in it, each with its score once it has reached the milestone.
    std::map<std::size_t, std::optional<Score>> members;
    std::size_t arrived = 0;
  };

  void on_added(std::size_t trial) override;
  void on_result(const ReportedResult& result) override;
  void on_resumed(std::size_t trial, bool /*cloned*/) override { promoted_.erase(trial); }
  void on_removed(std::size_t trial) override;

  Bracket open_bracket();
  bool has_arrived(const ReportedResult& result) const;
  void leave_bracket(std::size_t trial);

  double max_t_;
  double reduction_factor_;
  bool stop_last_trials_;
  Objective objective_;
  std::size_t shapes_ = 0;  // How many kinds of bracket there are.
  std::size_t opened_ = 0;
  std::map<std::size_t, Bracket> brackets_;
  std::map<std::size_t, std::size_t> bracket_of_;
  std::set<std::size_t> promoted_;
  std::set<std::size_t> eliminated_;
};

}  // namespace waypost
