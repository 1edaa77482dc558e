#pragma once

#include "manager/catalog.h"
#include "retention/retention.h"

namespace waypost {

// A CheckpointConfig, for one series of checkpoints.
struct ManagerPolicy {
  // Null keeps everything.
  explicit ManagerPolicy(const Value& checkpoint_config);

  std::optional<Objective> objective;  // Without one, newer is better.
  std::optional<std::size_t> count;
  std::optional<std::uint64_t> max_bytes;

  bool keeps_all() const { return !count && !max_bytes; }
  RetentionEntry rank(const CatalogEntry& entry) const;
  // The ids that retention deletes.
  std::vector<std::size_t> victims(const std::vector<CatalogEntry>& entries) const;
};

}  // namespace waypost
