#include "run/page_storage.h"

#include <unordered_map>

#include "control/collection.h"

namespace waypost {

void PageStorage::observe(const Fact& fact) {
  if (const auto* committed = std::get_if<fact::Committed>(&fact)) {
    ++committed_;
    written_bytes_ += committed->footprint.own_bytes;
    for (const Footprint::SharedFile& file : committed->footprint.shared) {
      if (written_copies_.insert(file.copy).second) written_bytes_ += file.bytes;
    }
  }
  const auto* dropped = std::get_if<fact::Dropped>(&fact);
  if (dropped != nullptr && dropped->reason == fact::DropReason::kSuperseded) ++skipped_;
}

Value PageStorage::to_value(const Ledger& ledger) const {
  const std::vector<Disposal> plan = plan_collection(ledger, {});
  std::unordered_map<std::uint64_t, std::size_t> links;
  std::uint64_t used = 0;
  std::uint64_t saved = 0;
  for (const Disposal& each : plan) {
    used += each.checkpoint.footprint.own_bytes;
    for (const Footprint::SharedFile& file : each.checkpoint.footprint.shared) {
      (++links[file.copy] == 1 ? used : saved) += file.bytes;
    }
  }
  Value::List rows;
  for (const Disposal& each : plan) {
    std::uint64_t bytes = each.checkpoint.footprint.own_bytes;
    std::uint64_t shared = 0;
    for (const Footprint::SharedFile& file : each.checkpoint.footprint.shared) {
      bytes += file.bytes;
      if (links[file.copy] > 1) shared += file.bytes;
    }
    rows.emplace_back(Value::Map{{"trial", each.trial->index},
                                 {"name", each.checkpoint.name},
                                 {"iteration", each.checkpoint.iteration},
                                 {"bytes", bytes},
                                 {"shared", shared},
                                 {"kept", !each.deleted},
                                 {"reason", each.reason}});
  }
  return Value::Map{{"used", used},
                    {"shared", saved},
                    {"freed", written_bytes_ - used},
                    {"committed", committed_},
                    {"skipped", skipped_},
                    {"checkpoints", std::move(rows)}};
}

}  // namespace waypost
