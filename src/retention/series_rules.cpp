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
  return {.num_to_keep = settings.num_to_keep,
          .keep_last = settings.keep_last,
          .keep_every = settings.keep_every,
          .keep_every_s = settings.keep_every_s};
}

std::optional<double> SeriesRules::period_of(std::optional<double> time) const {
  if (!keep_every_s || !time) return std::nullopt;
  return std::floor(*time / *keep_every_s);
}

SeriesIndex::SeriesIndex(const SeriesRules& rules, std::span<const RetentionEntry> entries)
    : rules_(rules), ranks_(rules.num_to_keep.value_or(0)), ids_(rules.keep_last.value_or(0)) {
  for (const RetentionEntry& entry : entries) add(entry);
}

std::optional<std::size_t> SeriesIndex::first_in_period(const RetentionEntry& entry) const {
  const std::optional<double> period = rules_.period_of(entry.time);
  const auto first = period ? periods_.lower_bound({*period, 0}) : periods_.end();
  if (first == periods_.end() || first->first != period) return std::nullopt;
  return first->second;
}

// Adds the newest checkpoint and the first of the entry's period, whose places it may take or
// leave.
void SeriesIndex::note_neighbours(const RetentionEntry& entry,
                                  std::vector<std::size_t>& ids) const {
  if (!entries_.empty()) ids.push_back(entries_.rbegin()->first);
  if (const std::optional<std::size_t> first = first_in_period(entry)) ids.push_back(*first);
}

std::vector<std::size_t> SeriesIndex::add(const RetentionEntry& entry) {
  std::vector<std::size_t> changed{entry.id};
  note_neighbours(entry, changed);
  (entries_[entry.id] = entry).footprint = nullptr;
  if (const auto period = rules_.period_of(entry.time)) periods_.emplace(*period, entry.id);
  if (entry.is_exempt) return changed;
  if (const auto displaced = ranks_.insert(entry.rank())) changed.push_back(displaced->second);
  if (const auto displaced = ids_.insert(entry.id)) changed.push_back(*displaced);
  return changed;
}

std::vector<std::size_t> SeriesIndex::erase(std::size_t id) {
  const auto node = entries_.extract(id);
  if (!node) return {};
  const RetentionEntry& entry = node.mapped();
  std::vector<std::size_t> changed;
  if (const auto period = rules_.period_of(entry.time)) periods_.erase({*period, id});
  if (const auto promoted = ranks_.erase(entry.rank())) changed.push_back(promoted->second);
  if (const auto promoted = ids_.erase(id)) changed.push_back(*promoted);
  note_neighbours(entry, changed);
  return changed;
}

Verdict SeriesIndex::verdict(std::size_t id) const {
  const RetentionEntry& entry = entries_.at(id);
  const bool is_newest = id == entries_.rbegin()->first;
  if (entry.pinned) return Verdict::kPinned;
  if (entry.in_use) return Verdict::kInUse;
  if (is_newest && !rules_.is_finished) return Verdict::kResumePoint;
  if (is_newest && rules_.is_on_front) return Verdict::kOnFront;
  if (is_newest && rules_.num_to_keep != 0U) return Verdict::kNewest;
  if (!rules_.has_limit() || entry.is_exempt) return Verdict::kUnlimited;
  if (ranks_.is_in_top(entry.rank())) return Verdict::kAmongBest;
  if (rules_.is_milestone(entry.step)) return Verdict::kMilestone;
  if (first_in_period(entry) == id) return Verdict::kFirstInPeriod;
  if (ids_.is_in_top(id)) return Verdict::kAmongLast;
  return rules_.keeps_fallbacks ? Verdict::kFallback : Verdict::kNotKept;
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
