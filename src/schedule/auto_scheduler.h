#pragma once

#include "schedule/scheduler.h"

namespace waypost {

// The scheduler of an AutoSearch that was given no other. It ends a trial at max_t or when it has
// diverged, and leaves the other stops to the sampler, which has the model.
class AutoScheduler final : public Scheduler {
 public:
  AutoScheduler(const Value& description, const Goal& goal)
      : Scheduler({.time_attr = description.at("time_attr").string(),
                   .max_t = description["max_t"].as_number(),
                   .knows_constraints = true}) {
    // With no grace period to set, only a finite score can show when to expect one.
    watch_for_divergence(goal, {0, INFINITY});
  }

  Decision decide(const ReportedResult& result,
                  const SchedulerContext& /*context*/) const override {
    const bool is_trained = traits().max_t && time_of(result) >= traits().max_t;
    return is_trained || has_diverged(result) ? Decision::kStop : Decision::kContinue;
  }
};

}  // namespace waypost
