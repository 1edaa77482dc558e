#pragma once

#include "schedule/scheduler.h"
#include "support/support.h"

namespace waypost {

class Result final : public ReportedResult {
 public:
  Result(std::size_t trial, Value metrics, Value config = Value::Map(), bool can_pause = true)
      : trial_(trial),
        metrics_(std::move(metrics)),
        config_(std::move(config)),
        can_pause_(can_pause) {}

  ResultRef ref() const override {
    return {trial_, 0, metrics_["training_iteration"].optional_count().value_or(0)};
  }
  const Value& config() const override { return config_; }
  bool can_pause() const override { return can_pause_; }
  std::optional<double> number(std::string_view key) const override {
    const Value* found = metrics_.find_nested(key);
    return found != nullptr ? found->as_number() : std::nullopt;
  }

 private:
  std::size_t trial_;
  Value metrics_;
  Value config_;
  bool can_pause_;
};

inline Result at(std::size_t trial, int time, double score, Value config = Value::Map(),
                 bool can_pause = true) {
  return {trial, Value::Map{{"training_iteration", time}, {"score", score}}, std::move(config),
          can_pause};
}

// Shows the scheduler a result as the controller would, and returns its decision.
inline Decision show(Scheduler& scheduler, const Result& result,
                     const SchedulerContext& context = {}) {
  scheduler.add(result.trial());
  const Decision decision = scheduler.decide(result, context);
  scheduler.observe(result, decision);
  return decision;
}

// Shows it a result of a trial that goes on whatever it says.
inline void record(Scheduler& scheduler, const Result& result) {
  scheduler.add(result.trial());
  scheduler.observe(result, Decision::kContinue);
}

}  // namespace waypost
