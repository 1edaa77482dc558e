#include "retention/series_rules.h"

#include <algorithm>
#include <numeric>

namespace waypost {
namespace {

std::vector<std::size_t> indexes_best_first(std::span<const RetentionEntry> entries) {
  std::vector<std::size_t> order(entries.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::ranges::sort(order, std::greater(), [&](std::size_t i) { return entries[i].rank(); });
  return order;
}

}  // namespace

SeriesRules SeriesRules::from(const RetentionSettings& settings) {
  return {.num_to_keep = settings.num_to_keep};
}

std::vector<Verdict> judge_series(std::span<const RetentionEntry> entries,
                                  const SeriesRules& rules) {
  if (entries.empty()) return {};
  const std::size_t newest_id = std::ranges::max(entries, {}, &RetentionEntry::id).id;
  // `place` is 0 for the best checkpoint.
  const auto judge = [&](const RetentionEntry& entry, std::size_t place) {
    if (entry.pinned) return Verdict::kPinned;
    if (entry.in_use) return Verdict::kInUse;
    if (entry.id == newest_id && !rules.is_finished) return Verdict::kResumePoint;
    if (entry.id == newest_id && rules.is_on_front) return Verdict::kOnFront;
    if (entry.id == newest_id && rules.num_to_keep != 0U) return Verdict::kNewest;
    if (!rules.num_to_keep) return Verdict::kUnlimited;
    if (place < *rules.num_to_keep) return Verdict::kAmongBest;
    if (rules.keeps_fallbacks) return Verdict::kFallback;
    return Verdict::kNotKept;
  };
  const std::vector<std::size_t> order = indexes_best_first(entries);
  std::vector<Verdict> verdicts(entries.size());
  for (std::size_t place = 0; place < order.size(); ++place) {
    verdicts[order[place]] = judge(entries[order[place]], place);
  }
  return verdicts;
}

std::vector<std::size_t> best_and_pinned(std::span<const RetentionEntry> entries,
                                         std::optional<std::size_t> count) {
  const std::vector<std::size_t> order = indexes_best_first(entries);
  std::vector<std::size_t> chosen;
  for (std::size_t place = order.size(); place-- > 0;) {
    if (place < count.value_or(SIZE_MAX) || entries[order[place]].pinned) {
      chosen.push_back(order[place]);
    }
  }
  return chosen;
}

}  // namespace waypost
