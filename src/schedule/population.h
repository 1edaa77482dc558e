#pragma once

#include "schedule/scheduler.h"

namespace waypost {

// The exploit step of population-based training. Trials are ranked every perturbation_interval, and
// each trial in the bottom quantile continues from the state of a random trial in the top quantile,
// its donor. Subclasses implement the explore step, which chooses the new config.
// Jaderberg et al., "Population Based Training of Neural Networks", 2017.
class Population : public Scheduler {
 public:
  Population(const Value& description, Objective objective, const Random& random);

  Decision decide(const ReportedResult& result, const SchedulerContext& context) const override;
  std::optional<SchedulerAction> next(const SchedulerContext& context) const override;
  std::vector<ResultRef> needs(std::size_t trial) const override;
  void advance(std::size_t group) override;

 protected:
  // A result that takes part in the ranking. It always has a saved state.
  struct RankedResult {
    ResultRef ref;
    double time = 0;
    Score score;
  };
  struct Member {
    std::optional<RankedResult> ranked;  // The trial's own latest ranked result.
    std::optional<RankedResult> start;   // The result from which its present interval began.
    std::optional<RankedResult> donor;   // The result whose state it takes when it resumes.
    Value config;                        // Its config when it was last ranked.
  };

  const std::map<std::size_t, Member>& members() const { return members_; }
  // Called when a trial has trained with `config` from one ranking to the next.
  virtual void on_interval(const RankedResult& /*from*/, const RankedResult& /*to*/,
                           const Value& /*config*/) {}

 private:
  void on_added(std::size_t trial) override { members_[trial] = {}; }
  void on_result(const ReportedResult& result) override;
  void on_resumed(std::size_t trial, ResumeKind kind) override;
  void on_removed(std::size_t trial) override;

  std::optional<RankedResult> ranked_result_if_due(const ReportedResult& result) const;
  // Returns each trial's latest ranked result, worst first. `newest` replaces that of its own
  // trial.
  std::vector<RankedResult> ranking(const std::optional<RankedResult>& newest) const;
  std::optional<RankedResult> donor_for(const RankedResult& own,
                                        const std::vector<RankedResult>& ranked) const;

  double perturbation_interval_;
  double burn_in_period_;
  double quantile_fraction_;
  bool synchronous_;
  Objective objective_;
  Random random_;
  std::map<std::size_t, Member> members_;
  // In synchronous mode, the time at which all trials next pause to be ranked.
  double next_round_time_;
  // In synchronous mode, the trials that were ranked in the last round and have yet to resume.
  std::set<std::size_t> released_;
};

}  // namespace waypost
