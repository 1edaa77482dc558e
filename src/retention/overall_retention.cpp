#include "retention/overall_retention.h"

namespace waypost {

void OverallRetention::Usage::add(const Footprint& footprint) {
  bytes += footprint.own_bytes;
  for (const Footprint::SharedFile& file : footprint.shared) {
    if (holders[file.copy]++ == 0) bytes += file.bytes;
  }
}

void OverallRetention::Usage::remove(const Footprint& footprint) {
  bytes -= footprint.own_bytes;
  for (const Footprint::SharedFile& file : footprint.shared) {
    if (--holders[file.copy] > 0) continue;
    holders.erase(file.copy);
    bytes -= file.bytes;
  }
}

OverallRetention::Rank OverallRetention::rank_of(Key key, Score score) {
  const auto series = static_cast<std::int64_t>(key.series);
  return {score, score.signed_value() ? -series : series, key.id};
}

void OverallRetention::set(Key key, Score score, const Footprint& footprint,
                           RetentionClass retention_class) {
  const Rank rank = rank_of(key, score);
  const auto known = entries_.find(key);
  if (known != entries_.end() && known->second.retention_class == retention_class &&
      known->second.rank == rank) {
    return;
  }
  erase(key);
  // Only a budget needs the sizes.
  const Entry& entry =
      entries_[key] = {rank, rules_.max_bytes ? footprint : Footprint(), retention_class};
  ranks_.insert(rank);
  all_.add(entry.footprint);
  if (retention_class == RetentionClass::kProtected) {
    protected_.add(entry.footprint);
  } else {
    unprotected_.emplace(entry.turn(), key);
  }
  if (retention_class == RetentionClass::kUnwanted) unwanted_.emplace(rank, key);
}

void OverallRetention::set_class(Key key, RetentionClass retention_class) {
  if (entries_.at(key).retention_class == retention_class) return;
  const Entry entry = entries_.at(key);
  set(key, std::get<Score>(entry.rank), entry.footprint, retention_class);
}

void OverallRetention::erase(Key key) {
  const auto node = entries_.extract(key);
  if (!node) return;
  const auto& [rank, footprint, retention_class] = node.mapped();
  ranks_.erase(rank);
  all_.remove(footprint);
  if (retention_class == RetentionClass::kProtected) protected_.remove(footprint);
  unprotected_.erase(node.mapped().turn());
  unwanted_.erase(rank);
}

std::optional<OverallRetention::Key> OverallRetention::next_victim() const {
  if (!unwanted_.empty() && !ranks_.is_in_top(unwanted_.begin()->first)) {
    return unwanted_.begin()->second;
  }
  const std::uint64_t budget = rules_.max_bytes.value_or(UINT64_MAX);
  if (all_.bytes <= budget) return std::nullopt;
  for (const auto& [turn, key] : unprotected_) {
    if (!rules_.spare_the_best || !is_the_best(key)) return key;
    Usage alone;
    alone.add(entries_.at(key).footprint);
    if (alone.bytes > budget) return key;
  }
  return std::nullopt;
}

bool OverallRetention::would_be_among_best(Key key, Score score) const {
  return ranks_.would_be_in_top(rank_of(key, score));
}

bool OverallRetention::is_the_best(Key key) const {
  const Rank& rank = entries_.at(key).rank;
  return std::get<Score>(rank) > Score() && rank == ranks_.largest();
}

}  // namespace waypost
