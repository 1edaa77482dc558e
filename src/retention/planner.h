#pragma once

#include <map>
#include <utility>
#include <vector>

#include "retention/overall_retention.h"
#include "retention/series_rules.h"

namespace waypost {

// The checkpoints of one trial or one manager, with the rules for them.
struct Series {
  std::size_t index = 0;  // A trial's index. A manager has only series 0.
  SeriesRules rules;
  std::vector<RetentionEntry> entries;  // By rising id.
};

// Decides which checkpoints stay, and why, for live searches, `gc` and managers alike. It applies
// each series' own rules, and then the rules over all series. Its caller does the deleting.
//
// It is updated one series or one checkpoint at a time, so the cost of a save does not depend on
// how many others there are. It does no I/O, copies what it needs from its inputs, and is not
// thread-safe.
class RetentionPlanner {
 public:
  using Key = OverallRetention::Key;
  struct Deletion {
    Key key;
    Verdict verdict = Verdict::kNotKept;
    bool was_the_best = false;  // No checkpoint that remains has a better overall score.
    bool was_on_front = false;
  };

  explicit RetentionPlanner(const OverallRules& rules) : overall_(rules) {}

  // Replaces all that the planner knows about the series. The entries must be committed
  // checkpoints.
  void update(const Series& series);
  // Adds or replaces one checkpoint of a series that `update` has described.
  void set(std::size_t series, const RetentionEntry& entry);
  void erase(Key key);
  bool has_deletions() const { return overall_.next_victim().has_value(); }
  // Returns the checkpoints to delete, in order, and forgets them.
  std::vector<Deletion> take_deletions();
  // Returns why a checkpoint stays. Call take_deletions first.
  Verdict verdict(Key key) const;

  // Returns the ids that no count would keep, if all the series' entries were committed. It ignores
  // the budget, because the size of an unwritten checkpoint is not known.
  std::vector<std::size_t> unwanted_ids(const Series& series) const;
  // The same, for checkpoints that are to be added to a series that `update` has described.
  std::vector<std::size_t> unwanted_ids(std::size_t series,
                                        std::span<const RetentionEntry> unwritten);
  // Returns what `ask` says of the series' index, with those unwritten checkpoints added to it.
  template <class Ask>
  auto with_unwritten(std::size_t series, std::span<const RetentionEntry> unwritten,
                      const Ask& ask) {
    SeriesIndex& index = series_.at(series);
    for (const RetentionEntry& entry : unwritten) index.add(entry);
    auto answer = ask(std::as_const(index));
    for (const RetentionEntry& entry : unwritten) index.erase(entry.id);
    return answer;
  }
  // Returns the size of the checkpoints that the budget may not delete, or 0 without a budget.
  std::uint64_t protected_bytes() const { return overall_.protected_bytes(); }

 private:
  std::vector<std::size_t> unwanted_among(std::span<const RetentionEntry> entries,
                                          std::size_t series, const SeriesIndex& index) const;
  void set_classes(std::size_t series, const std::vector<std::size_t>& ids);

  OverallRetention overall_;
  std::map<std::size_t, SeriesIndex> series_;
};

}  // namespace waypost
