#include "manager/disposals.h"

#include <algorithm>

#include "base/text.h"
#include "retention/disk_use.h"

namespace waypost {
namespace {

constexpr std::string_view kSeriesName = "run";

// Returns null if no sound checkpoint has a score.
const EntryDisposal* best_in(const ManagerPolicy& policy, const std::vector<EntryDisposal>& plan) {
  const EntryDisposal* best = nullptr;
  Score best_score;
  for (const EntryDisposal& each : plan) {
    const Score score = policy.describe(each.entry).score;
    // The newer wins a tie, as in retention.
    if (each.is_damaged || !(score > Score()) || best_score > score) continue;
    best = &each;
    best_score = score;
  }
  return best;
}

}  // namespace

std::vector<EntryDisposal> plan_disposals(const ManagerPolicy& policy,
                                          const std::vector<CatalogEntry>& sound,
                                          const std::vector<CatalogEntry>& damaged) {
  RetentionPlanner planner = policy.planner_for(sound);
  std::map<std::size_t, Verdict> deletions;
  for (const RetentionPlanner::Deletion& each : planner.take_deletions()) {
    deletions[each.key.id] = each.verdict;
  }
  std::vector<EntryDisposal> plan;
  for (const CatalogEntry& entry : sound) {
    const bool deleted = deletions.contains(entry.id);
    const Verdict verdict = deleted ? deletions.at(entry.id) : planner.verdict({0, entry.id});
    plan.push_back({entry, false, deleted, reason_for(verdict, kSeriesName)});
  }
  for (const CatalogEntry& entry : damaged) {
    const std::string_view exception = entry.pinned    ? ", but pinned"
                                       : sound.empty() ? ", but no other is sound"
                                                       : "";
    plan.push_back({entry, true, exception.empty(), text("it is damaged{}", exception)});
  }
  std::ranges::stable_sort(plan, {}, [](const EntryDisposal& each) { return each.entry.id; });
  return plan;
}

Value describe_entry_disposals(const ManagerPolicy& policy,
                               const std::vector<EntryDisposal>& plan) {
  std::vector<const Footprint*> footprints;
  footprints.reserve(plan.size());
  for (const EntryDisposal& each : plan) footprints.push_back(&each.entry.footprint);
  const DiskUse use = DiskUse::of(footprints);
  const EntryDisposal* best = best_in(policy, plan);
  const std::optional<Objective>& objective = policy.objective();
  Value::List rows;
  for (const EntryDisposal& each : plan) {
    const CheckpointLabel& label = each.entry.label;
    const Value* score = objective ? label.metrics.find_nested(objective->metric) : nullptr;
    const CheckpointSize size = use.sizes[rows.size()];
    rows.emplace_back(Value::Map{{"name", each.entry.name},
                                 {"step", label.step},
                                 {"mid_step", label.is_mid_step},
                                 {"time", label.time},
                                 {"metrics", label.metrics},
                                 {"score", score != nullptr ? score->as_number() : std::nullopt},
                                 {"best", &each == best},
                                 {"bytes", size.bytes},
                                 {"shared_bytes", size.shared},
                                 {"pinned", each.entry.pinned},
                                 {"damaged", each.is_damaged},
                                 {"deleted", each.deleted},
                                 {"deferred", each.is_deferred},
                                 {"reason", each.reason}});
  }
  Value described = Value::Map{{"used", use.used}};
  described.set("checkpoints", std::move(rows));
  return described;
}

}  // namespace waypost
