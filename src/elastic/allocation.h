#pragma once

#include <functional>
#include <span>
#include <vector>

namespace waypost {

struct Claimant {
  std::size_t least = 1;  // Ranks, here and in the next two.
  std::size_t most = 1;
  std::size_t present = 0;  // 0 if it is not running, and so has no restart to pay for.
  std::size_t slots_per_rank = 1;
  double kept_by_restart = 1;                  // The share of its goodput: see restart_factor.
  std::function<double(std::size_t)> goodput;  // At that many ranks, in any unit.
};

// A young job, or one that has restarted often, has least to gain from a restart.
double restart_factor(double age, std::size_t restarts, double restart_seconds);

// The ranks for each claimant that maximise the power mean of their speeds, each relative to its
// speed on a fair share. `fairness` is the power: 1 is the plain mean, 0 the geometric one, and
// less is fairer. In order, each gets its least while the slots last; from the first that cannot,
// all get 0.
std::vector<std::size_t> allocate(std::span<const Claimant> claimants, std::size_t slots,
                                  double fairness);

}  // namespace waypost
