#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/random.h"
#include "numeric/objective.h"

namespace waypost {

// How many ranks a trial of with_workers may have.
struct WorkerRange {
  std::size_t least = 1;
  std::size_t most = 1;
};

struct LogOptions {
  std::array<std::string, 2> names = {"stdout", "stderr"};  // By Stream.
  bool create_empty = false;  // Otherwise a file appears with its first output.
  std::uint64_t max_bytes =
      1U << 30U;  // Of each file, so that a flood leaves room for checkpoints.

  static LogOptions of(const Value& settings);
};

struct TimeLimits {
  std::optional<double> trial_s;
  std::optional<double> rank_s;  // Set for trials of with_workers.

  static TimeLimits of(const Value& settings) {
    return {settings["trial_timeout_s"].as_number(), settings["workers"]["timeout_s"].as_number()};
  }
};

// What the user asked of an experiment. `source` is the form in the journal (docs/formats.md).
struct Settings {
  Settings() = default;
  explicit Settings(Value value);

  Value source;
  std::string trainable;
  std::uint64_t seed = 0;
  std::optional<std::size_t> num_samples;  // Empty is unlimited, here and in the next five.
  std::optional<std::size_t> max_concurrent_trials;
  std::optional<std::size_t> max_failures;
  std::optional<std::size_t> num_to_keep;
  std::optional<std::size_t> experiment_num_to_keep;
  std::optional<std::uint64_t> max_bytes;
  bool fail_fast = false;
  // TuneConfig's metric and mode, else the scheduler's, else the searcher's.
  std::optional<Objective> objective;
  std::optional<Objective> checkpoint_objective;
  std::optional<Objective> search_objective;  // The searcher's own first.
  std::vector<std::string> required_metrics;
  std::size_t checkpoint_frequency = 0;
  bool checkpoint_at_end = false;
  // The trainable is a class, which saves only when the settings, a policy or a signal say so.
  bool is_class = false;
  // A trial goes on only once its checkpoint is committed, so that callbacks hear of it in order.
  bool waits_for_writes = false;
  bool clones = false;  // The scheduler cannot work with trials that never save.
  std::optional<WorkerRange> workers;
  std::optional<double> fairness;  // Set if the scheduler is elastic.
  std::optional<double> time_budget_s;
  std::optional<double> trial_timeout_s;
  double exit_deadline_s = 25;

  // All randomness of an experiment comes from here, in a stream for each purpose.
  Random random(std::string_view purpose) const { return Random(seed).fork(purpose); }
};

// The settings to run with. A null seed becomes the stored one, or `fresh_seed` if there is no
// stored experiment. Throws, with the differences, if the request is for another search. It may
// have the space that the stored one was extended to.
Value reconcile_settings(const Value& stored, const Value& wider_space, Value requested,
                         std::uint64_t fresh_seed);

}  // namespace waypost
