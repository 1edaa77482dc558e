#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "numeric/objective.h"
#include "retention/retention_settings.h"
#include "retention/top_set.h"
#include "retention/verdict.h"
#include "store/footprint.h"

// The retention rules that look at one series: the checkpoints of one trial, or of a manager.
//
// To add such a rule, give it a field in RetentionSettings and in SeriesRules, a Verdict, and a
// line in SeriesIndex::verdict, and let has_limit know of it. Searches, `gc` and managers then all
// follow it.
namespace waypost {

// What retention knows about one checkpoint.
struct RetentionEntry {
  std::size_t id = 0;  // A larger id is newer.
  Score score;         // It ranks the checkpoint within its series.
  bool in_use = false;
  bool pinned = false;
  Score overall_score;                   // It ranks the checkpoint among those of all series.
  const Footprint* footprint = nullptr;  // It is borrowed, and only a budget needs it.
  std::optional<std::size_t> step;
  std::optional<double> time;  // In seconds since 1970.
  bool is_exempt = false;      // No count applies to it.

  // A larger rank is better. On equal scores the newer checkpoint ranks higher.
  auto rank() const { return std::pair(score, id); }
};

struct SeriesRules {
  // Returns the rules as the user gave them. Trials and managers then apply their own defaults.
  static SeriesRules from(const RetentionSettings& settings);

  std::optional<std::size_t> num_to_keep;
  std::optional<std::size_t> keep_last;
  std::optional<std::size_t> keep_every;
  std::optional<double> keep_every_s;
  // Nothing will resume from this series, so its newest checkpoint is not protected.
  bool is_finished = false;
  bool is_on_front = false;  // No other finished trial of its search dominates it.
  // The resume point may be damaged, so no count deletes an older checkpoint yet.
  bool keeps_fallbacks = false;

  // Returns whether any rule is set. Without one, every checkpoint stays.
  bool has_limit() const { return num_to_keep || keep_last || keep_every || keep_every_s; }
  // Returns true if the rules certainly keep all of `count` checkpoints. It takes constant time, so
  // that a save which can delete nothing does not pay for the length of its series.
  bool keeps_all(std::size_t count) const {
    return keeps_fallbacks || !has_limit() || count <= std::max(num_to_keep, keep_last).value_or(0);
  }
  bool is_milestone(std::optional<std::size_t> step) const {
    return keep_every && step && *step % *keep_every == 0;
  }
  // Returns the number of the period of `keep_every_s` that the time is in, if both are given.
  std::optional<double> period_of(std::optional<double> time) const;
};

// Applies the rules to a series as it changes, in logarithmic time for each change. A checkpoint
// stays if any rule keeps it, and is kNotKept otherwise. RetentionPlanner then applies the rules
// over all series. It is not thread-safe.
class SeriesIndex {
 public:
  explicit SeriesIndex(const SeriesRules& rules, std::span<const RetentionEntry> entries = {});

  // Each returns the ids of the checkpoints whose verdicts may have changed. `add` takes a new id.
  std::vector<std::size_t> add(const RetentionEntry& entry);
  std::vector<std::size_t> erase(std::size_t id);

  const std::map<std::size_t, RetentionEntry>& entries() const { return entries_; }
  Verdict verdict(std::size_t id) const;
  // Returns whether the entry would be among the best `num_to_keep`, if it were added.
  bool would_be_among_best(const RetentionEntry& entry) const {
    return ranks_.would_be_in_top(entry.rank());
  }

 private:
  std::optional<std::size_t> first_in_period(const RetentionEntry& entry) const;
  void note_neighbours(const RetentionEntry& entry, std::vector<std::size_t>& ids) const;

  SeriesRules rules_;
  std::map<std::size_t, RetentionEntry> entries_;  // Their footprints are cleared.
  TopSet<std::pair<Score, std::size_t>> ranks_;
  TopSet<std::size_t> ids_;
  std::set<std::pair<double, std::size_t>> periods_;  // Each checkpoint's period, and its id.
};

// Returns the indexes of the best `count` entries and of all pinned ones, worst first.
std::vector<std::size_t> best_and_pinned(std::span<const RetentionEntry> entries,
                                         std::optional<std::size_t> count);

}  // namespace waypost
