#include "control/collection.h"

#include "control/ranking.h"
#include "control/trial_retention.h"

namespace waypost {
namespace {

constexpr const char* kPinned = "it is pinned";
constexpr const char* kNeeded = "a running trial, a clone or the scheduler needs it";

const char* reason_to_keep(Verdict verdict, Standing standing, const Trial& trial) {
  if (standing == Standing::kUnwanted) return "it is among the experiment's best";
  if (verdict == Verdict::kAmongBest) return "it is among the trial's best";
  if (verdict == Verdict::kUnlimited) return "no count is set";
  return trial.status == TrialStatus::kTerminated ? "it is the trial's newest"
                                                  : "it is the trial's resume point";
}

}  // namespace

std::vector<Disposal> plan_collection(const Ledger& ledger, const Value& checkpoint_settings) {
  Value source = ledger.settings().source;
  if (!checkpoint_settings.is_null()) source.set("checkpoints", checkpoint_settings);
  const Settings settings(std::move(source));
  OverallRetention overall(overall_rules(settings));
  std::vector<Disposal> plan;
  std::map<OverallRetention::Key, std::pair<std::size_t, Standing>> rows;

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
    const std::vector<Standing> standings = standings_of(settings, trial, needed);
    const std::vector<Verdict> verdicts =
        judge_checkpoints(settings, trial, standings.size(), needed);
    for (std::size_t i = 0; i < standings.size(); ++i) {
      const TrialCheckpoint& checkpoint = trial.checkpoints[i];
      const OverallRetention::Key key{trial.index, checkpoint.id};
      overall.set(key, overall_score(settings, trial, checkpoint), checkpoint.footprint,
                  standings[i]);
      rows[key] = {plan.size(), standings[i]};
      const char* reason = protection(checkpoint);
      plan.push_back(
          {&trial, checkpoint, false,
           reason != nullptr ? reason : reason_to_keep(verdicts[i], standings[i], trial)});
    }
  }
  while (const std::optional<OverallRetention::Key> victim = overall.next_victim()) {
    const auto& [row, standing] = rows.at(*victim);
    const bool by_count = standing == Standing::kUnwanted && !overall.is_among_best(*victim);
    plan[row].deleted = true;
    plan[row].reason = by_count ? "no count keeps it" : "max_bytes is exceeded";
    overall.erase(*victim);
  }
  return plan;
}

std::vector<Room> measure_checkpoints(const std::vector<Disposal>& plan) {
  std::map<std::uint64_t, std::size_t> holders;  // By FileEntry::copy.
  const auto copies_in = [](const Disposal& each) {
    std::map<std::uint64_t, std::uint64_t> bytes;
    for (const auto& file : each.checkpoint.footprint.shared) bytes[file.copy] += file.bytes;
    return bytes;
  };
  for (const Disposal& each : plan) {
    for (const auto& [copy, bytes] : copies_in(each)) ++holders[copy];
  }
  std::vector<Room> rooms;
  for (const Disposal& each : plan) {
    Room& room = rooms.emplace_back(Room{.bytes = each.checkpoint.footprint.own_bytes});
    for (const auto& [copy, bytes] : copies_in(each)) {
      room.bytes += bytes;
      if (holders[copy] > 1) room.shared += bytes;
    }
  }
  return rooms;
}

Value describe_disposals(const std::vector<Disposal>& plan) {
  const std::vector<Room> rooms = measure_checkpoints(plan);
  Value::List rows;
  for (std::size_t i = 0; i < plan.size(); ++i) {
    const Disposal& each = plan[i];
    rows.emplace_back(Value::Map{{"trial_id", each.trial->id},
                                 {"directory", each.trial->directory},
                                 {"name", each.checkpoint.name},
                                 {"iteration", each.checkpoint.iteration},
                                 {"bytes", rooms[i].bytes},
                                 {"shared_bytes", rooms[i].shared},
                                 {"deleted", each.deleted},
                                 {"reason", each.reason}});
  }
  return rows;
}

}  // namespace waypost
