#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "numeric/objective.h"

namespace waypost {

struct RetentionEntry {
  std::size_t id = 0;  // Larger is newer.
  Score score;
  bool in_use = false;
  bool pinned = false;

  // On equal scores the newer ranks higher.
  auto rank() const { return std::pair(score, id); }
};

enum class Verdict : std::uint8_t {
  kNewest,  // The resume point.
  kInUse,
  kPinned,
  kUnlimited,
  kAmongBest,
  kDelete,
};

// A verdict for each entry, in the same order. No count removes the newest, a pinned one or one
// in use.
std::vector<Verdict> plan_retention(std::span<const RetentionEntry> entries,
                                    std::optional<std::size_t> num_to_keep);

// Indexes of the best `num_to_keep` entries, worst first.
std::vector<std::size_t> best_entries(std::span<const RetentionEntry> entries,
                                      std::optional<std::size_t> num_to_keep);

}  // namespace waypost
