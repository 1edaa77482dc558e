#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/value.h"

namespace waypost {

// Tracks a trial's ranks as they reach each barrier, and detects mismatched calls, deadlocks and
// timeouts. A TrialGroup owns it. It is not thread-safe.
class RankMonitor {
 public:
  explicit RankMonitor(std::size_t ranks) : ranks_(ranks) {}

  // `heartbeat` is the "pulse" message of docs/formats.md.
  void on_heartbeat(std::size_t rank, const Value& heartbeat, double now);
  // Records that a rank waits at the barrier. `activity` completes a sentence such as "Rank 1 ...",
  // and must be the same for every rank.
  void on_arrived(std::size_t rank, std::string activity, double now);
  // Records that all ranks have arrived and have been answered.
  void on_released(double now);
  void restart_timers(double now) { progressed_at_ = released_at_ = now; }

  bool have_all_arrived() const;
  // Returns an error if two ranks have arrived with different activities, and otherwise null.
  Value mismatch_error() const;
  // Returns an error for a deadlock or a timeout, and otherwise null. `rank_timeout` limits how
  // long a rank may keep others waiting, and `trial_timeout` the time between two barriers.
  Value no_progress_error(double now, double rank_timeout,
                          std::optional<double> trial_timeout) const;
  // Returns a sentence that names the rank that `failed_rank` may have been waiting for, or an
  // empty string if there is none.
  std::string describe_laggard(std::size_t failed_rank) const;

 private:
  struct RankState {
    std::optional<std::string> activity;  // It is set while the rank waits at the barrier.
    std::size_t collectives = 0;          // How many collective operations the rank has joined.
    bool is_blocked = false;              // The rank is inside torch.distributed.
    std::string location;                 // The line of the user's code that the rank is running.
  };

  std::vector<std::size_t> laggards() const;
  Value deadlock_error() const;
  std::string describe_rank(std::size_t rank) const;

  std::vector<RankState> ranks_;
  double progressed_at_ = 0;
  double released_at_ = 0;
};

}  // namespace waypost
