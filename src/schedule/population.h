#pragma once

#include "schedule/scheduler.h"

namespace waypost {

// When to rank a population, and who takes whose state. Subclasses choose the new config.
// Jaderberg et al., "Population Based Training of Neural Networks", 2017.
class Population : public Scheduler {
 public:
  Population(const Value& description, Objective objective, const Random& random);

  Decision decide(const ReportedResult& result, const SchedulerContext& context) const override;
  std::optional<SchedulerAction> next(const SchedulerContext& context) const override;
  std::vector<ResultRef> needs(std::size_t trial) const override;
  void advance(std::size_t group) override;

 protected:
  // A score, with the saved state that earned it.
  struct RankedResult {
    ResultRef ref;
    double time = 0;
    Score score;
  };
  struct Member {
    std::optional<RankedResult> ranked;  // The latest of its own.
    std::optional<RankedResult> start;   // What its present interval began from.
    std::optional<RankedResult> donor;   // Whose state it takes when it goes on.
    Value config;                        // When it was last ranked.
  };

  const std::map<std::size_t, Member>& members() const { return members_; }
  // A trial has trained with `config` from one ranking to the next.
  virtual void on_interval(const RankedResult& /*from*/, const RankedResult& /*to*/,
                           const Value& /*config*/) {}

 private:
  void on_added(std::size_t trial) override { members_[trial] = {}; }
  void on_result(const ReportedResult& result) override;
  void on_resumed(std::size_t trial, bool cloned) override;
  void on_removed(std::size_t trial) override;

  std::optional<RankedResult> ranked_result_if_due(const ReportedResult& result) const;
  // Worst first. `newest` takes the place of its trial's last one.
  std::vector<RankedResult> ranking(const std::optional<RankedResult>& newest) const;
  std::optional<RankedResult> donor_for(const RankedResult& own,
                                        const std::vector<RankedResult>& ranked) const;

  double interval_;
  double burn_in_;
  double quantile_fraction_;
  bool synchronous_;
  Objective objective_;
  Random random_;
  std::map<std::size_t, Member> members_;
  double next_round_;               // If synchronous: the time at which all meet.
  std::set<std::size_t> released_;  // And those that have met and may go on.
};

}  // namespace waypost
