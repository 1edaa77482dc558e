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

void enter(OverallRetention& overall, std::size_t series, const RetentionEntry& entry,
           Verdict verdict) {
  const Footprint no_footprint;
  overall.set({series, entry.id}, entry.overall_score,
              entry.footprint != nullptr ? *entry.footprint : no_footprint,
              retention_class_of(verdict));
}

}  // namespace

void RetentionPlanner::update(const Series& series) {
  SeriesIndex index(series.rules, series.entries);
  if (const auto known = series_.find(series.index); known != series_.end()) {
    for (const auto& [id, entry] : known->second.entries()) {
      if (!index.entries().contains(id)) overall_.erase({series.index, id});
    }
  }
  for (const RetentionEntry& entry : series.entries) {
    enter(overall_, series.index, entry, index.verdict(entry.id));
  }
  series_.insert_or_assign(series.index, std::move(index));
}

void RetentionPlanner::set(std::size_t series, const RetentionEntry& entry) {
  erase({series, entry.id});
  SeriesIndex& index = series_.at(series);
  const std::vector<std::size_t> changed = index.add(entry);
  enter(overall_, series, entry, index.verdict(entry.id));
  set_classes(series, changed);
}

void RetentionPlanner::erase(Key key) {
  overall_.erase(key);
  set_classes(key.series, series_.at(key.series).erase(key.id));
}

void RetentionPlanner::set_classes(std::size_t series, const std::vector<std::size_t>& ids) {
  for (const std::size_t id : ids) {
    overall_.set_class({series, id}, retention_class_of(series_.at(series).verdict(id)));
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
    erase(*victim);
  }
  return deletions;
}

Verdict RetentionPlanner::verdict(Key key) const {
  const Verdict own = series_.at(key.series).verdict(key.id);
  return own == Verdict::kNotKept && overall_.is_among_best(key) ? Verdict::kAmongOverallBest : own;
}

std::vector<std::size_t> RetentionPlanner::unwanted_ids(const Series& series) const {
  return unwanted_among(series.entries, series.index, SeriesIndex(series.rules, series.entries));
}

std::vector<std::size_t> RetentionPlanner::unwanted_ids(std::size_t series,
                                                        std::span<const RetentionEntry> unwritten) {
  return with_unwritten(series, unwritten, [&](const SeriesIndex& index) {
    return unwanted_among(unwritten, series, index);
  });
}

std::vector<std::size_t> RetentionPlanner::unwanted_among(std::span<const RetentionEntry> entries,
                                                          std::size_t series,
                                                          const SeriesIndex& index) const {
  std::vector<std::size_t> ids;
  for (const RetentionEntry& entry : entries) {
    if (index.verdict(entry.id) == Verdict::kNotKept &&
        !overall_.would_be_among_best({series, entry.id}, entry.overall_score)) {
      ids.push_back(entry.id);
    }
  }
  return ids;
}

}  // namespace waypost
