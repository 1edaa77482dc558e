#include "elastic/allocation.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace waypost {
namespace {

// This is added to each speedup, because a speedup of 0 would have a utility of minus infinity.
constexpr double kSpeedupFloor = 0.001;
// The factor stays above 0, so that a job that must restart anyway still prefers more ranks.
constexpr double kMinRestartFactor = 0.05;
// The factor stays below 1, so that no job restarts for a negligible gain.
constexpr double kMaxRestartFactor = 0.95;
// The sizes that are tried lie about an eighth apart, because one more rank matters less to a
// larger job.
constexpr std::size_t kSizeStepDivisor = 8;

struct SizeOption {
  std::size_t ranks;
  std::size_t extra_slots;  // The slots that it takes beyond the job's minimum.
  double utility;
};

std::vector<SizeOption> options_of(const Claimant& job, std::size_t spare, std::size_t fair_slots,
                                   double fairness) {
  const std::size_t max_ranks = std::min(job.most, job.least + spare / job.slots_per_rank);
  const std::size_t fair_ranks =
      std::clamp((fair_slots + job.slots_per_rank - 1) / job.slots_per_rank, job.least, max_ranks);
  // A full node is often the best size, since one more rank has to cross the network.
  std::vector<std::size_t> sizes{max_ranks, fair_ranks, fair_ranks - 1, job.current,
                                 job.ranks_per_node};
  for (std::size_t size = job.least; size < max_ranks; size += 1 + size / kSizeStepDivisor)
    sizes.push_back(size);
  std::erase_if(sizes, [&](std::size_t size) { return size < job.least || size > max_ranks; });
  std::ranges::sort(sizes);
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  if (sizes.size() == 1) return {{max_ranks, 0, 0}};

  const double fair_goodput = job.goodput(fair_ranks);
  std::vector<SizeOption> options;
  for (const std::size_t size : sizes) {
    const double factor = job.current == 0 || size == job.current ? 1 : job.restart_factor;
    const double speedup =
        kSpeedupFloor + factor * job.goodput(size) / (fair_goodput > 0 ? fair_goodput : 1);
    const double utility =
        fairness == 0 ? std::log(speedup) : std::pow(speedup, fairness) / fairness;
    if (options.empty() || utility > options.back().utility) {
      options.push_back({size, (size - job.least) * job.slots_per_rank, utility});
    }
  }
  return options;
}

}  // namespace

// The factor is (age - restarts * restart_seconds) / (age + restart_seconds), within the bounds.
double restart_factor(double age, std::size_t restarts, double restart_seconds) {
  const double useful = age - static_cast<double>(restarts) * restart_seconds;
  return useful > 0
             ? std::clamp(useful / (age + restart_seconds), kMinRestartFactor, kMaxRestartFactor)
             : kMinRestartFactor;
}

// Maximising the mean is maximising a sum of utilities, one for each job. That is a multiple-choice
// knapsack problem, and dynamic programming over the spare slots solves it exactly.
std::vector<std::size_t> allocate(std::span<const Claimant> claimants, std::size_t slots,
                                  double fairness) {
  std::size_t spare = slots;
  std::size_t admitted = 0;
  std::size_t wanted = 0;
  for (const Claimant& job : claimants) {
    if (job.least * job.slots_per_rank > spare) break;
    spare -= job.least * job.slots_per_rank;
    wanted += (job.most - job.least) * job.slots_per_rank;
    ++admitted;
  }
  // While a job waits to be admitted, the spare slots are held for it and no job grows.
  spare = admitted < claimants.size() ? 0 : std::min(spare, wanted);

  std::vector<std::vector<SizeOption>> options;
  // picks[job][slots] is the job's best option when it and the earlier jobs may spend `slots`.
  std::vector<std::vector<std::uint8_t>> picks(admitted);
  std::vector<double> best(spare + 1);
  std::vector<double> next(spare + 1);
  for (std::size_t job = 0; job < admitted; ++job) {
    const auto& own = options.emplace_back(
        options_of(claimants[job], spare, (slots + admitted - 1) / admitted, fairness));
    picks[job].resize(spare + 1);
    std::ranges::transform(best, next.begin(), [&](double sum) { return sum + own[0].utility; });
    for (std::size_t pick = 1; pick < own.size(); ++pick) {
      const auto [ranks, cost, utility] = own[pick];
      for (std::size_t spent = cost; spent <= spare; ++spent) {
        if (best[spent - cost] + utility <= next[spent]) continue;
        next[spent] = best[spent - cost] + utility;
        picks[job][spent] = static_cast<std::uint8_t>(pick);
      }
    }
    best.swap(next);
  }
  std::vector<std::size_t> ranks(claimants.size());
  for (std::size_t job = admitted; job-- > 0;) {
    const SizeOption& chosen = options[job][picks[job][spare]];
    ranks[job] = chosen.ranks;
    spare -= chosen.extra_slots;
  }
  return ranks;
}

}  // namespace waypost
