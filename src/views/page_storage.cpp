#include "views/page_storage.h"

#include "control/collection.h"

namespace waypost {
namespace {

// Returns the bytes that a checkpoint adds to a disk that has the `known` shared files, and adds
// the checkpoint's shared files to `known`.
std::uint64_t new_bytes(const Footprint& footprint, std::unordered_set<std::uint64_t>& known) {
  std::uint64_t bytes = footprint.own_bytes;
  for (const Footprint::SharedFile& file : footprint.shared) {
    if (known.insert(file.copy).second) bytes += file.bytes;
  }
  return bytes;
}

}  // namespace

void PageStorage::observe(const Fact& fact) {
  if (const auto* committed = std::get_if<fact::Committed>(&fact)) {
    ++committed_;
    written_bytes_ += new_bytes(committed->footprint, written_copies_);
  }
  const auto* dropped = std::get_if<fact::Dropped>(&fact);
  if (dropped != nullptr && dropped->reason == fact::DropReason::kSuperseded) ++skipped_;
}

Value PageStorage::to_value(const Ledger& ledger) const {
  const std::vector<Disposal> plan = plan_collection(ledger, {});
  const std::vector<CheckpointSize> sizes = measure_checkpoints(plan);
  std::unordered_set<std::uint64_t> copies;
  std::uint64_t used = 0;
  std::uint64_t unshared = 0;
  Value::List rows;
  for (std::size_t i = 0; i < plan.size(); ++i) {
    const Disposal& each = plan[i];
    used += new_bytes(each.checkpoint.footprint, copies);
    unshared += sizes[i].bytes;
    rows.emplace_back(Value::Map{{"trial", each.trial->index},
                                 {"name", each.checkpoint.name},
                                 {"iteration", each.checkpoint.iteration},
                                 {"bytes", sizes[i].bytes},
                                 {"shared", sizes[i].shared},
                                 {"kept", !each.deleted},
                                 {"reason", each.reason}});
  }
  return Value::Map{{"used", used},
                    {"shared", unshared - used},
                    {"freed", written_bytes_ - used},
                    {"committed", committed_},
                    {"skipped", skipped_},
                    {"checkpoints", std::move(rows)}};
}

}  // namespace waypost
