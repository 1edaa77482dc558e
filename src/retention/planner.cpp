#include "retention/planner.h"

#include <algorithm>

namespace waypost {
namespace {

RetentionClass retention_class_of(Verdict verdict) {
  switch (verdict) {
    case Verdict::kPinned:
    case Verdict::kInUse:
    case Verdict::kResumePoint:
      return RetentionClass::kProtected;
    case Verdict::kOnFront:
      return RetentionClass::kKeptLongest;
    case Verdict::kNotKept:
      return RetentionClass::kUnwanted;
    default:
      return RetentionClass::kKept;
  }
}

}  // namespace

void RetentionPlanner::update(const Series& series) {
  auto known = series_verdicts_.lower_bound({series.index, 0});
  while (known != series_verdicts_.end() && known->first.series == series.index) {
    if (std::ranges::binary_search(series.entries, known->first.id, {}, &RetentionEntry::id)) {
      ++known;
    } else {
      overall_.erase(known->first);
      known = series_verdicts_.erase(known);
    }
  }
  const Footprint no_footprint;
  const std::vector<Verdict> verdicts = judge_series(series.entries, series.rules);
  for (std::size_t i = 0; i < verdicts.size(); ++i) {
    const RetentionEntry& entry = series.entries[i];
    const Key key{series.index, entry.id};
    series_verdicts_[key] = verdicts[i];
    overall_.set(key, entry.overall_score,
                 entry.footprint != nullptr ? *entry.footprint : no_footprint,
                 retention_class_of(verdicts[i]));
  }
}

std::vector<RetentionPlanner::Deletion> RetentionPlanner::take_deletions() {
  std::vector<Deletion> deletions;
  while (const std::optional<Key> victim = overall_.next_victim()) {
    const bool no_count_keeps_it = verdict(*victim) == Verdict::kNotKept;
    deletions.push_back({.key = *victim,
                         .verdict = no_count_keeps_it ? Verdict::kNotKept : Verdict::kOverBudget,
                         .was_the_best = overall_.is_the_best(*victim),
                         .was_on_front = verdict(*victim) == Verdict::kOnFront});
    overall_.erase(*victim);
    series_verdicts_.erase(*victim);
  }
  return deletions;
}

Verdict RetentionPlanner::verdict(Key key) const {
  const Verdict own = series_verdicts_.at(key);
  return own == Verdict::kNotKept && overall_.is_among_best(key) ? Verdict::kAmongOverallBest : own;
}

std::vector<std::size_t> RetentionPlanner::unwanted_ids(const Series& series) const {
  const std::vector<Verdict> verdicts = judge_series(series.entries, series.rules);
  std::vector<std::size_t> ids;
  for (std::size_t i = 0; i < verdicts.size(); ++i) {
    const RetentionEntry& entry = series.entries[i];
    if (verdicts[i] == Verdict::kNotKept &&
        !overall_.would_be_among_best({series.index, entry.id}, entry.overall_score)) {
      ids.push_back(entry.id);
    }
  }
  return ids;
}

}  // namespace waypost
