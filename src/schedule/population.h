#pragma once

#include "schedule/scheduler.h"

namespace waypost {

// When to rank a population, and who takes whose state. Subclasses choose the new config.
// Jaderberg et al., "Population Based Training of Neural Networks", 2017.
class Population : public Scheduler {
 public:
  Population(const Value& description, Objective objective, const Random& random);

  Decision judge(const Observation& result, const Outlook& outlook) const override;
  std::optional<Step> next(const Outlook& outlook) const override;
  std::vector<Moment> needs(std::size_t trial) const override;
  void advance(std::size_t group) override;

 protected:
  // A score, with the saved state that earned it.
  struct Standing {
    Moment moment;
    double time = 0;
    Score score;
  };
  struct Member {
    std::optional<Standing> ranked;  // The latest of its own.
    std::optional<Standing> start;   // What its present interval began from.
    std::optional<Standing> donor;   // Whose state it takes when it goes on.
    Value config;                    // When it was last ranked.
  };

  const std::map<std::size_t, Member>& members() const { return members_; }
  // A trial has trained with `config` from one ranking to the next.
  virtual void on_interval(const Standing& /*from*/, const Standing& /*to*/,
                           const Value& /*config*/) {}

 private:
  void on_added(std::size_t trial) override { members_[trial] = {}; }
  void on_result(const Observation& result) override;
  void on_resumed(std::size_t trial, bool cloned) override;
  void on_removed(std::size_t trial) override;

  std::optional<Standing> standing_if_due(const Observation& result) const;
  // Worst first. `newest` takes the place of its trial's last one.
  std::vector<Standing> ranking(const std::optional<Standing>& newest) const;
  std::optional<Standing> donor_for(const Standing& own, const std::vector<Standing>& ranked) const;

  std::string time_attr_;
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
