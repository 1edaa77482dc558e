#pragma once

#include <optional>

#include "base/value.h"

namespace waypost {

// Some training, then perhaps a validation, then perhaps a checkpoint.
struct Workload {
  std::size_t first_batch = 0;
  std::size_t batches = 0;  // None before an initial validation.
  bool validates = false;
  bool checkpoints = false;
};

// Turns a length and two periods into workloads. They do not depend on where else the trial has
// saved, so one that was paused gets the same as one that was not.
class Sequencer {
 public:
  // `settings` has the arguments of tune.workloads, and `extended_to`: how many validations to
  // make at least. `state` is null for a fresh start.
  Sequencer(const Value& settings, const Value& state);

  bool is_done() const { return trained_ >= length_ && last_validation_ == trained_; }
  // It counts as done from now on.
  Workload next();
  Value state() const;

 private:
  std::size_t length_;
  std::optional<std::size_t> validation_period_;  // Empty for never, here and in the next.
  std::optional<std::size_t> checkpoint_period_;
  std::size_t most_batches_;
  bool validates_first_;
  bool saves_each_validation_;

  std::size_t trained_;
  std::size_t validations_;
  std::optional<std::size_t> last_validation_;  // Counts of batches, like the next.
  std::size_t last_checkpoint_;
};

}  // namespace waypost
