#pragma once

#include "schedule/scheduler.h"

namespace waypost {

// The median stopping rule. Golovin et al., "Google Vizier", KDD 2017.
class MedianStopping final : public Scheduler {
 public:
  MedianStopping(const Value& description, Objective objective);

  Decision decide(const ReportedResult& result, const SchedulerContext& context) const override;
  std::optional<SchedulerAction> next(const SchedulerContext& context) const override;

 private:
  struct Curve {
    // From the grace period on, without NaN: each time, and the sum of the signed scores so far.
    std::vector<double> times;
    std::vector<double> sums;
    double reached = 0;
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
