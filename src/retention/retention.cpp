#include "retention/retention.h"

#include <algorithm>
#include <numeric>

namespace waypost {

std::vector<std::size_t> best_entries(std::span<const RetentionEntry> entries,
                                      std::optional<std::size_t> num_to_keep) {
  std::vector<std::size_t> order(entries.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::ranges::sort(order, std::greater(), [&](std::size_t i) { return entries[i].rank(); });
  order.resize(std::min(order.size(), num_to_keep.value_or(order.size())));
  std::ranges::reverse(order);
  return order;
}

std::vector<Verdict> plan_retention(std::span<const RetentionEntry> entries,
                                    std::optional<std::size_t> num_to_keep) {
  std::vector<Verdict> verdicts(entries.size(), Verdict::kDelete);
  if (entries.empty()) return verdicts;
  for (const std::size_t i : best_entries(entries, num_to_keep)) {
    verdicts[i] = num_to_keep ? Verdict::kAmongBest : Verdict::kUnlimited;
  }
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (entries[i].pinned) verdicts[i] = Verdict::kPinned;
    if (entries[i].in_use) verdicts[i] = Verdict::kInUse;
  }
  const auto newest = std::ranges::max_element(entries, {}, &RetentionEntry::id);
  verdicts[static_cast<std::size_t>(newest - entries.begin())] = Verdict::kNewest;
  return verdicts;
}

}  // namespace waypost
