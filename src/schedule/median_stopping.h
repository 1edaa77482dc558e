#pragma once

#include "schedule/scheduler.h"

namespace waypost {

// The median stopping rule. A trial is stopped, or paused without hard_stop, when its best score is
// below the median of the other trials' running means at the same time.
// Golovin et al., "Google Vizier", KDD 2017.
class MedianStopping final : public Scheduler {
 public:
  MedianStopping(const Value& description, Objective objective);

  Decision decide(const ReportedResult& result, const SchedulerContext& context) const override;
  std::optional<SchedulerAction> next(const SchedulerContext& context) const override;

 private:
  struct Curve {
    // The time of each result from the grace period on, leaving out those without a score.
    std::vector<double> times;
    std::vector<double> sums;  // The running sum of the signed scores at each of `times`.
    double latest_time = 0;
    double paused_at = 0;
    Score best;
  };

  void on_result(const ReportedResult& result) override;
  std::vector<double> means_of_others(std::size_t trial, double time) const;

  double grace_period_;
  double min_samples_;
  double min_time_slice_;
  bool hard_stop_;
  Objective objective_;
  std::map<std::size_t, Curve> curves_;
};

}  // namespace waypost
