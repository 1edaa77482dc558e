#pragma once

#include "schedule/scheduler.h"

namespace waypost {

// Replays a schedule of configs that PBT recorded. At each change of config, the trial pauses and
// resumes as a clone of itself.
class PbtReplay final : public Scheduler {
 public:
  explicit PbtReplay(const Value& description);

  Decision decide(const ReportedResult& result, const SchedulerContext& context) const override;
  std::optional<SchedulerAction> next(const SchedulerContext& context) const override;
  std::vector<ResultRef> needs(std::size_t trial) const override;
  Value explore(std::size_t trial, const Value& config, Random& random,
                Value::List& redraw) const override;

 private:
  struct Progress {
    std::size_t changes_made = 0;
    std::size_t changes_due = 0;
    ResultRef paused_at;
  };

  void on_added(std::size_t trial) override { trials_.try_emplace(trial); }
  void on_result(const ReportedResult& result) override;
  void on_resumed(std::size_t trial, ResumeKind kind) override;
  std::size_t changes_due(const ReportedResult& result) const;

  std::vector<std::size_t> iterations_;  // The iteration after which each of configs_ applies.
  Value::List configs_;
  std::map<std::size_t, Progress> trials_;
};

}  // namespace waypost
