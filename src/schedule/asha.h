#pragma once

#include <map>
#include <vector>

#include "numeric/running_quantile.h"
#include "schedule/dominance_rung.h"
#include "schedule/scheduler.h"

namespace waypost {

struct AshaOptions {
  std::string time_attr = "training_iteration";
  double max_t = 100;
  double grace_period = 1;
  double reduction_factor = 4;
  std::size_t brackets = 1;
  bool stop_last_trials = true;

  // Throws kInvalid for options that give no rungs, or too many rungs or brackets.
  static AshaOptions from_value(const Value& description);
};

// The rung times of ASHA's brackets, and the assignment of trials to brackets. Rungs lie at
// grace_period * reduction_factor**k, and bracket b skips the first b of them. Its scheduler owns
// it. It is immutable.
class AshaBrackets {
 public:
  AshaBrackets(const AshaOptions& options, const Random& random);

  // Returns the times by bracket and then by rung, in rising order.
  const std::vector<std::vector<double>>& rung_times() const { return rung_times_; }
  // Returns a random bracket that is always the same for one trial. A bracket with more rungs is
  // more likely.
  std::size_t bracket_of(std::size_t trial) const;

 private:
  Random random_;
  std::vector<std::vector<double>> rung_times_;
};

// Asynchronous successive halving, in the variant that stops trials and never pauses them. A trial
// that reaches a rung is stopped unless it is in the best 1/reduction_factor of the scores recorded
// there so far. With several objectives or constraints, they rank by dominance.
// Li et al., "A System for Massively Parallel Hyperparameter Tuning", MLSys 2020.
class AshaScheduler final : public Scheduler {
 public:
  AshaScheduler(AshaOptions options, Goal goal, const Random& random);

  Decision decide(const ReportedResult& result, const SchedulerContext& context) const override;

 private:
  struct RungEntry {
    std::size_t bracket = 0;
    std::size_t rung = 0;
    Standing standing;
  };
  // A plain goal uses the first of these, and any other the second.
  struct Rung {
    RunningQuantile cutoff;
    DominanceRung standings;
  };

  void on_result(const ReportedResult& result) override;
  // Returns the entry for the highest rung that the result has reached and at which its trial is
  // not yet recorded.
  std::optional<RungEntry> new_rung_entry(const ReportedResult& result) const;
  bool passes(const RungEntry& entry) const;

  AshaOptions options_;
  Goal goal_;
  AshaBrackets brackets_;
  std::vector<std::vector<Rung>> rungs_;  // Indexed by bracket and then by rung.
  // Maps a trial and its generation to whether it is recorded at each rung.
  std::map<std::pair<std::size_t, std::size_t>, std::vector<bool>> recorded_;
};

}  // namespace waypost
