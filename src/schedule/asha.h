#pragma once

#include <map>
#include <vector>

#include "numeric/running_quantile.h"
#include "schedule/scheduler.h"

namespace waypost {

struct AshaOptions {
  std::string time_attr = "training_iteration";
  double max_t = 100;
  double grace_period = 1;
  double reduction_factor = 4;
  std::size_t brackets = 1;
  bool stop_last_trials = true;

  // Refuses settings that make no ladder.
  static AshaOptions from_value(const Value& description);
};

// The rungs of each bracket, and which bracket a trial climbs.
class AshaLadder {
 public:
  AshaLadder(const AshaOptions& options, const Random& random);

  const std::vector<std::vector<double>>& rung_times() const { return rung_times_; }
  std::size_t bracket_of(std::size_t trial) const;

 private:
  Random random_;
  std::vector<std::vector<double>> rung_times_;
};

// Asynchronous successive halving, in the form that stops trials and never pauses them.
// Li et al., "A System for Massively Parallel Hyperparameter Tuning", MLSys 2020.
class AshaScheduler final : public Scheduler {
 public:
  AshaScheduler(AshaOptions options, Objective objective, const Random& random);

  Decision decide(const ReportedResult& result, const SchedulerContext& context) const override;

 private:
  struct Arrival {
    std::size_t bracket;
    std::size_t rung;
    Score score;
  };

  void on_result(const ReportedResult& result) override;
  // The highest rung that the result has reached and its trial is not yet recorded at.
  std::optional<Arrival> arrival(const ReportedResult& result) const;

  AshaOptions options_;
  Objective objective_;
  AshaLadder ladder_;
  std::vector<std::vector<RunningQuantile>> cutoffs_;  // By bracket and rung.
  // By trial and generation, a flag for each rung.
  std::map<std::pair<std::size_t, std::size_t>, std::vector<bool>> recorded_;
};

}  // namespace waypost
