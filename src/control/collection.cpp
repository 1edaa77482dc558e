#include "control/collection.h"

#include "control/trial_retention.h"
#include "state/ranking.h"

namespace waypost {
namespace {

constexpr const char* kPinned = "it is pinned";
constexpr const char* kNeeded = "a running trial, a clone or the scheduler needs it";

const char* reason_to_keep(Verdict verdict, RetentionClass retention_class, const Trial& trial) {
  if (retention_class == RetentionClass::kUnwanted) return "it is among the experiment's best";
  if (verdict == Verdict::kAmongBest) return "it is among the trial's best";
  if (verdict == Verdict::kUnlimited) return "no count is set";
  return trial.status == TrialStatus::kTerminated ? "it is the trial's newest"
                                                  : "it is the trial's resume point";
}

}  // namespace

std::vector<Disposal> plan_collection(const Ledger& ledger, const Value& checkpoint_settings) {
  Settings settings = ledger.settings();
  if (!checkpoint_settings.is_null())
    settings.retention = RetentionSettings::parse(checkpoint_settings);
  OverallRetention overall(overall_rules(settings));
  std::vector<Disposal> plan;
  std::map<OverallRetention::Key, std::pair<std::size_t, RetentionClass>> rows;

  for (const Trial& trial : ledger.state().trials()) {
    const std::set<std::size_t> needed = needed_checkpoints(ledger, trial);
    const auto protection = [&](const TrialCheckpoint& checkpoint) {
      if (checkpoint.pinned) return kPinned;
      return needed.contains(checkpoint.id) ? kNeeded : nullptr;
    };
    for (const TrialCheckpoint& checkpoint : trial.abandoned) {
      const char* reason = protection(checkpoint);
      plan.push_back({&trial, checkpoint, reason == nullptr,
                      reason != nullptr ? reason : "it is damaged, or from before a restart"});
    }
    const std::vector<RetentionClass> retention_classes =
        retention_classes_of(settings, trial, needed);
    const std::vector<Verdict> verdicts =
        judge_checkpoints(settings, trial, retention_classes.size(), needed);
    for (std::size_t i = 0; i < retention_classes.size(); ++i) {
      const TrialCheckpoint& checkpoint = trial.checkpoints[i];
      const OverallRetention::Key key{trial.index, checkpoint.id};
      overall.set(key, overall_score(settings, trial, checkpoint), checkpoint.footprint,
                  retention_classes[i]);
      rows[key] = {plan.size(), retention_classes[i]};
      const char* reason = protection(checkpoint);
      plan.push_back(
          {&trial, checkpoint, false,
           reason != nullptr ? reason : reason_to_keep(verdicts[i], retention_classes[i], trial)});
    }
  }
  while (const std::optional<OverallRetention::Key> victim = overall.next_victim()) {
    const auto& [row, retention_class] = rows.at(*victim);
    const bool by_count =
        retention_class == RetentionClass::kUnwanted && !overall.is_among_best(*victim);
    plan[row].deleted = true;
    plan[row].reason = by_count ? "no count keeps it" : "max_bytes is exceeded";
    overall.erase(*victim);
  }
  return plan;
}

std::vector<CheckpointSize> measure_checkpoints(const std::vector<Disposal>& plan) {
  std::map<std::uint64_t, std::size_t> holders;  // By FileEntry::copy.
  const auto copies_in = [](const Disposal& each) {
    std::map<std::uint64_t, std::uint64_t> bytes;
    for (const auto& file : each.checkpoint.footprint.shared) bytes[file.copy] += file.bytes;
    return bytes;
  };
  for (const Disposal& each : plan) {
    for (const auto& [copy, bytes] : copies_in(each)) ++holders[copy];
  }
  std::vector<CheckpointSize> sizes;
  for (const Disposal& each : plan) {
    CheckpointSize& room =
        sizes.emplace_back(CheckpointSize{.bytes = each.checkpoint.footprint.own_bytes});
    for (const auto& [copy, bytes] : copies_in(each)) {
      room.bytes += bytes;
      if (holders[copy] > 1) room.shared += bytes;
    }
  }
  return sizes;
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
