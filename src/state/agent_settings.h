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
  kInstance,  // The process and the Trainable instance, which needs a cleanup at the end.
};

// Timeouts in seconds. An empty one is not enforced.
struct TimeLimits {
  std::optional<double> trial_s;  // How long a trial may go without reporting.
  std::optional<double> rank_s;   // How long a rank of with_workers may keep the others waiting.
};

struct LogOptions {
  std::array<std::string, 2> names = {"stdout", "stderr"};  // Indexed by Stream.
  bool create_empty = false;  // If false, a file is created with its first output.
  // The limit of each file, so that a flood of output cannot fill the disk.
  std::uint64_t max_bytes = 1U << 30U;
};

// When the files that trials write are uploaded. Only the timeout also affects checkpoints.
struct SyncOptions {
  double period_s = 300;
  double timeout_s = 1800;  // How long a request to a bucket may go without success.
  bool trial_files = true;
  bool on_checkpoint = true;
};

// The settings that a node agent needs. A node of a cluster is sent only these keys.
struct AgentSettings {
  static AgentSettings parse(const Value& settings);

  Reuse reuse = Reuse::kNone;
  std::optional<std::uint64_t> max_snapshot_bytes;  // If empty, the agent chooses the limit.
  TimeLimits time_limits;
  LogOptions logs;
  SyncOptions sync;
  bool has_initial_checkpoint = false;  // The trials begin from tune.run's `restore`.
};

}  // namespace waypost
