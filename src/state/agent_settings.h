#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "base/value.h"

namespace waypost {

// What a worker keeps for the next trial.
enum class Reuse : std::uint8_t {
  kNone,
  kProcess,
  kInstance,  // The process and the trainable's object, which has to be cleaned up in the end.
};

// How long a trial may be silent. An empty limit is not enforced.
struct TimeLimits {
  std::optional<double> trial_s;
  std::optional<double> rank_s;  // Set for trials of with_workers.
};

struct LogOptions {
  std::array<std::string, 2> names = {"stdout", "stderr"};  // Indexed by Stream.
  bool create_empty = false;  // Otherwise a file appears with its first output.
  // The limit of each file, so that a flood of output cannot fill the disk.
  std::uint64_t max_bytes = 1U << 30U;
};

// When the files that trials write are uploaded. It does not affect checkpoints.
struct SyncOptions {
  double period_s = 300;
  bool trial_files = true;
  bool on_checkpoint = true;
};

// The settings that a node agent needs. A node of a cluster is sent only these keys.
struct AgentSettings {
  static AgentSettings parse(const Value& settings);

  Reuse reuse = Reuse::kNone;
  std::optional<std::uint64_t> max_snapshot_bytes;  // Empty leaves the limit to the agent.
  TimeLimits time_limits;
  LogOptions logs;
  SyncOptions sync;
  bool has_initial_checkpoint = false;  // The trials begin from tune.run's `restore`.
};

}  // namespace waypost
