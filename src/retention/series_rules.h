#pragma once

#include <optional>
#include <span>
#include <vector>

#include "numeric/objective.h"
#include "retention/retention_settings.h"
#include "retention/verdict.h"
#include "store/footprint.h"

// The retention rules that look at one series: the checkpoints of one trial, or of a manager.
//
// To add such a rule, give it a field in RetentionSettings and in SeriesRules, a Verdict, and a
// line in judge_series, and let keeps_all know of it. Searches, `gc` and managers then all follow
// it.
namespace waypost {

// What retention knows about one checkpoint.
struct RetentionEntry {
  std::size_t id = 0;  // A larger id is newer.
  Score score;         // It ranks the checkpoint within its series.
  bool in_use = false;
  bool pinned = false;
  Score overall_score;                   // It ranks the checkpoint among those of all series.
  const Footprint* footprint = nullptr;  // It is borrowed, and only a budget needs it.

  // A larger rank is better. On equal scores the newer checkpoint ranks higher.
  auto rank() const { return std::pair(score, id); }
};

struct SeriesRules {
  // Returns the rules as the user gave them. Trials and managers then apply their own defaults.
  static SeriesRules from(const RetentionSettings& settings);

  std::optional<std::size_t> num_to_keep;
  // Nothing will resume from this series, so its newest checkpoint is not protected.
  bool is_finished = false;
  bool is_on_front = false;  // No other finished trial of its search dominates it.
  // The resume point may be damaged, so no count deletes an older checkpoint yet.
  bool keeps_fallbacks = false;

  // Returns true if the rules certainly keep all of `count` checkpoints. It takes constant time, so
  // that a save which can delete nothing does not pay for the length of its series.
  bool keeps_all(std::size_t count) const {
    return keeps_fallbacks || count <= num_to_keep.value_or(count);
  }
};

// Returns a verdict for each entry, in the same order. A checkpoint stays if any rule keeps it, and
// is kNotKept otherwise. RetentionPlanner then applies the rules over all series.
std::vector<Verdict> judge_series(std::span<const RetentionEntry> entries,
                                  const SeriesRules& rules);

// Returns the indexes of the best `count` entries and of all pinned ones, worst first.
std::vector<std::size_t> best_and_pinned(std::span<const RetentionEntry> entries,
                                         std::optional<std::size_t> count);

}  // namespace waypost
