#include "control/trial_retention.h"

#include "state/ranking.h"

namespace waypost {
namespace {

// A tracked trial has loaded its state before its first save. Others may read their files later.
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
    // It is a finished clone's result, which rules over all trials need not keep.
    if (clone.status == TrialStatus::kTerminated &&
        (settings.retention.experiment_num_to_keep || settings.retention.max_bytes))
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

std::vector<Verdict> judge_checkpoints(const Settings& settings, const Trial& trial,
                                       std::size_t count, const std::set<std::size_t>& needed) {
  const RetentionRule rule = RetentionRule::of(settings, trial);
  std::vector<RetentionEntry> entries = rule.entries(trial, count);
  for (RetentionEntry& entry : entries) entry.in_use = needed.contains(entry.id);
  return plan_retention(entries, rule.num_to_keep);
}

std::vector<RetentionClass> retention_classes_of(const Settings& settings, const Trial& trial,
                                                 const std::set<std::size_t>& needed) {
  std::vector<RetentionClass> retention_classes;
  for (const Verdict verdict : judge_checkpoints(settings, trial, committed_count(trial), needed)) {
    const TrialCheckpoint& checkpoint = trial.checkpoints[retention_classes.size()];
    retention_classes.push_back(retention_class_of(verdict));
    // A finished trial has no resume point to protect.
    if (verdict == Verdict::kNewest && trial.status == TrialStatus::kTerminated &&
        !checkpoint.pinned && !needed.contains(checkpoint.id)) {
      const bool keeps_none = RetentionRule::of(settings, trial).num_to_keep == 0U;
      retention_classes.back() = keeps_none ? RetentionClass::kUnwanted : RetentionClass::kKept;
    }
  }
  return retention_classes;
}

Score overall_score(const Settings& settings, const Trial& trial,
                    const TrialCheckpoint& checkpoint) {
  const auto& objective =
      settings.retention.objective ? settings.retention.objective : settings.objective;
  return RetentionRule{objective}.score(trial, checkpoint);
}

OverallRetention::Rules overall_rules(const Settings& settings) {
  return {settings.retention.experiment_num_to_keep.value_or(0), settings.retention.max_bytes,
          true};
}

}  // namespace waypost
