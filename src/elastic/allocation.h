#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace waypost {

// A job that competes for slots. A slot is the unit in which resources are shared out.
struct Claimant {
  std::size_t least = 1;  // The fewest ranks that the job can run with.
  std::size_t most = 1;   // The most ranks that the job can use.
  // The ranks that the job has now. A job with none is not running, so a resize costs it nothing.
  std::size_t current = 0;
  std::size_t slots_per_rank = 1;
  std::size_t ranks_per_node = SIZE_MAX;  // The most ranks that the job can have on one node.
  double restart_factor = 1;              // The job's restart_factor().
  // Returns the job's goodput with that many ranks, in any unit.
  std::function<double(std::size_t)> goodput;
};

// Returns the fraction of its goodput that a job is expected to keep if it restarts at another
// size. The fraction is lowest for a job that is young or has restarted often. `age` is in seconds.
double restart_factor(double age, std::size_t restarts, double restart_seconds);

// Returns the ranks for each claimant that maximise the power mean of the speedups, as in Pollux
// (Qiao et al., OSDI 2021). A speedup is a job's goodput relative to its goodput on an equal share
// of the slots. `fairness` is the exponent: 1 gives the arithmetic mean, 0 the geometric mean, and
// lower values share more evenly.
//
// Claimants are admitted in order with their fewest ranks. The first that does not fit, and all
// after it, get 0.
std::vector<std::size_t> allocate(std::span<const Claimant> claimants, std::size_t slots,
                                  double fairness);

}  // namespace waypost
