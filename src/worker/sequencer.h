#pragma once

#include <optional>

#include "base/value.h"

namespace waypost {

// A run of training batches, optionally followed by a validation and then by a checkpoint.
struct Workload {
  std::size_t first_batch = 0;
  std::size_t batches = 0;  // It is 0 for an initial validation.
  bool validates = false;
  bool checkpoints = false;
};

// Divides a training length into workloads, by the validation and checkpoint periods. The workloads
// do not depend on where else the trial has saved, so a pause does not change them. The trial's
// tune.workloads loop owns it. It is not thread-safe.
class Sequencer {
 public:
  // `settings` has the arguments of tune.workloads and `extended_to`, which is the least number of
  // validations to make. `state` is null for a fresh start.
  Sequencer(const Value& settings, const Value& state);

  bool is_done() const { return trained_ >= length_ && last_validation_ == trained_; }
  // Returns the next workload, which `state` and `is_done` count as finished from then on.
  Workload next();
  Value state() const;

 private:
  std::size_t length_;
  std::optional<std::size_t> validation_period_;  // It is empty if there is no period.
  std::optional<std::size_t> checkpoint_period_;  // It is empty if there is no period.
  std::size_t max_batches_;
  bool validates_first_;
  bool saves_each_validation_;

  std::size_t trained_;  // The number of batches so far.
  std::size_t validations_;
  std::optional<std::size_t> last_validation_;  // The value of trained_ at that validation.
  std::size_t last_checkpoint_;                 // The value of trained_ at that checkpoint.
};

}  // namespace waypost
