#include "control/collection.h"

#include "control/trial_retention.h"
#include "state/ranking.h"

namespace waypost {
namespace {

// No count applies to a checkpoint that is never resumed from, so it stays only if it is protected.
Disposal dispose_of_abandoned(const Trial& trial, const TrialCheckpoint& checkpoint,
                              const std::set<std::size_t>& needed) {
  if (!checkpoint.pinned && !needed.contains(checkpoint.id)) {
    return {.trial = &trial,
            .checkpoint = checkpoint,
            .deleted = true,
            .reason = "it is damaged, or from before a restart"};
  }
  const Verdict verdict = checkpoint.pinned ? Verdict::kPinned : Verdict::kInUse;
  return {.trial = &trial, .checkpoint = checkpoint, .reason = reason_for(verdict)};
}

}  // namespace

std::vector<Disposal> plan_collection(const Ledger& ledger, const Value& checkpoint_settings) {
  Settings settings = ledger.settings();
  if (!checkpoint_settings.is_null())
    settings.retention = settings.retention_for(checkpoint_settings);
  RetentionPlanner planner(overall_rules(settings));
  const FinishedFront front(ledger.state());
  std::vector<Disposal> plan;
  std::map<RetentionPlanner::Key, std::size_t> rows;
  for (const Trial& trial : ledger.state().trials()) {
    const std::set<std::size_t> needed = needed_checkpoints(ledger, trial);
    for (const TrialCheckpoint& checkpoint : trial.abandoned) {
      plan.push_back(dispose_of_abandoned(trial, checkpoint, needed));
    }
    const std::size_t count = committed_count(trial);
    planner.update(series_of(settings, trial, count, needed, front));
    for (const TrialCheckpoint& checkpoint : std::span(trial.checkpoints).first(count)) {
      rows[{trial.index, checkpoint.id}] = plan.size();
      plan.push_back({.trial = &trial, .checkpoint = checkpoint});
    }
  }
  for (const RetentionPlanner::Deletion& deletion : planner.take_deletions()) {
    Disposal& disposal = plan[rows.at(deletion.key)];
    disposal.deleted = true;
    disposal.reason = reason_for(deletion.verdict);
  }
  for (const auto& [key, row] : rows) {
    if (!plan[row].deleted) plan[row].reason = reason_for(planner.verdict(key));
  }
  return plan;
}

std::vector<CheckpointSize> measure_checkpoints(const std::vector<Disposal>& plan) {
  std::vector<const Footprint*> footprints;
  footprints.reserve(plan.size());
  for (const Disposal& each : plan) footprints.push_back(&each.checkpoint.footprint);
  return DiskUse::of(footprints).sizes;
}

Value describe_disposals(const std::vector<Disposal>& plan) {
  const std::vector<CheckpointSize> sizes = measure_checkpoints(plan);
  Value::List rows;
  for (std::size_t i = 0; i < plan.size(); ++i) {
    const Disposal& each = plan[i];
    rows.emplace_back(Value::Map{{"trial_id", each.trial->id},
                                 {"directory", each.trial->directory},
                                 {"name", each.checkpoint.name},
                                 {"iteration", each.checkpoint.iteration},
                                 {"bytes", sizes[i].bytes},
                                 {"shared_bytes", sizes[i].shared},
                                 {"deleted", each.deleted},
                                 {"reason", each.reason}});
  }
  return rows;
}

}  // namespace waypost
