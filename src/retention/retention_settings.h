#pragma once

#include <cstdint>
#include <optional>

#include "numeric/objective.h"

namespace waypost {

// The part of a CheckpointConfig that decides which checkpoints stay, in a search or a manager.
// An empty count or budget sets no limit.
struct RetentionSettings {
  // Null gives settings that keep everything.
  static RetentionSettings parse(const Value& checkpoint_config);

  // Returns whether a setting compares the checkpoints of different trials.
  bool has_overall_rules() const { return experiment_num_to_keep || max_bytes; }

  std::optional<std::size_t> num_to_keep;
  std::optional<std::size_t> experiment_num_to_keep;
  std::optional<std::uint64_t> max_bytes;
  std::optional<std::size_t> keep_last;
  std::optional<std::size_t> keep_every;
  std::optional<double> keep_every_s;
  std::optional<Objective> objective;  // From checkpoint_score_attribute and its order.
};

}  // namespace waypost
