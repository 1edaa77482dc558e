#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/value.h"

namespace waypost {

// Follows where the ranks of a trial are, and says when they can no longer get on together.
class RankMonitor {
 public:
  explicit RankMonitor(std::size_t ranks) : ranks_(ranks) {}

  // `pulse` has "collectives", "blocked" and "at": see docs/formats.md.
  void on_pulse(std::size_t rank, const Value& pulse, double now);
  // It waits for the others. `doing` completes "rank 1 ...", and must be the same for all.
  void on_arrived(std::size_t rank, std::string doing, double now);
  // All have arrived, and have been sent on.
  void on_released(double now);
  void excuse(double now) { moved_at_ = released_at_ = now; }

  bool have_all_arrived() const;
  // Errors, or null. The first is for ranks that have arrived at different things.
  Value disagreement() const;
  // `rank_timeout` is for one that keeps others waiting, and `trial_timeout` for all together.
  Value standstill(double now, double rank_timeout, std::optional<double> trial_timeout) const;
  // A sentence about whom that rank may have been waiting for, or nothing.
  std::string circumstances(std::size_t failed_rank) const;

 private:
  struct Rank {
    std::optional<std::string> doing;
    std::size_t collectives = 0;
    bool is_blocked = false;  // Inside torch.distributed.
    std::string at;
  };

  std::vector<std::size_t> laggards() const;
  Value deadlock() const;
  std::string place_of(std::size_t rank) const;

  std::vector<Rank> ranks_;
  double moved_at_ = 0;
  double released_at_ = 0;
};

}  // namespace waypost
