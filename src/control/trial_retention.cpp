#include "control/trial_retention.h"

#include "state/ranking.h"

namespace waypost {
namespace {

// A tracked function loads its state before its first save. Any other trial may read the
// checkpoint's files for as long as it runs.
bool may_still_read(const Settings& settings, const Trial& trial) {
  return trial.status == TrialStatus::kRunning && (!trial.tracked || settings.is_class());
}

}  // namespace

std::set<std::size_t> needed_checkpoints(const Ledger& ledger, const Trial& trial) {
  const Settings& settings = ledger.settings();
  std::set<std::size_t> needed;
  if (may_still_read(settings, trial) && trial.resumed_from) needed.insert(*trial.resumed_from);
  for (const std::size_t index : trial.borrowers) {
    const Trial& clone = ledger.state().trial(index);
    // A finished clone may have its source as its result, but the overall rules need not keep that.
    if (clone.status == TrialStatus::kTerminated && settings.retention.has_overall_rules())
      continue;
    if (clone.resume_point() == nullptr ||
        (may_still_read(settings, clone) && !clone.resumed_from)) {
      needed.insert(clone.origin()->checkpoint.id);
    }
  }
  for (const ResultRef& ref : ledger.scheduler().needs(trial.index)) {
    if (const TrialCheckpoint* saved = trial.checkpoint_at(ref)) needed.insert(saved->id);
  }
  return needed;
}

Series series_of(const Settings& settings, const Trial& trial, std::size_t count,
                 const std::set<std::size_t>& needed, const FinishedFront& front) {
  Series series{trial.index, trial_rules(settings, trial),
                retention_entries(settings, trial, count)};
  for (RetentionEntry& entry : series.entries) entry.in_use = needed.contains(entry.id);
  series.rules.is_on_front = front.contains(trial);
  // Where nothing else ranks them, the front's checkpoints count towards the experiment's best.
  if (series.rules.is_on_front && count > 0 && !overall_objective(settings)) {
    series.entries.back().overall_score = Score(1, Mode::kMax);
  }
  return series;
}

OverallRules overall_rules(const Settings& settings) {
  return {.best_count = settings.retention.experiment_num_to_keep.value_or(0),
          .max_bytes = settings.retention.max_bytes,
          .spare_the_best = true};
}

}  // namespace waypost
