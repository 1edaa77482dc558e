#include "elastic/allocation.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace waypost {
namespace {

// Keeps a speed of 0 from outweighing everything.
constexpr double kLeastSpeed = 0.001;
// Even a job that must move is better off with more ranks, and no job moves for a trifle.
constexpr double kLeastKept = 0.05;
constexpr double kMostKept = 0.95;
// Sizes are tried an eighth apart, since one rank more matters less the more there are.
constexpr std::size_t kStride = 8;

struct Option {
  std::size_t ranks;
  std::size_t extra_slots;  // Over those of its least.
  double worth;
};

std::vector<Option> options_of(const Claimant& job, std::size_t spare, std::size_t fair_slots,
                               double fairness) {
  const std::size_t most = std::min(job.most, job.least + spare / job.slots_per_rank);
  const std::size_t fair =
      std::clamp((fair_slots + job.slots_per_rank - 1) / job.slots_per_rank, job.least, most);
  std::vector<std::size_t> sizes{most, fair, fair - 1, job.present};
  for (std::size_t size = job.least; size < most; size += 1 + size / kStride) sizes.push_back(size);
  std::erase_if(sizes, [&](std::size_t size) { return size < job.least || size > most; });
  std::ranges::sort(sizes);
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  if (sizes.size() == 1) return {{most, 0, 0}};

  const double usual = job.goodput(fair);
  std::vector<Option> options;
  for (const std::size_t size : sizes) {
    const double kept = job.present == 0 || size == job.present ? 1 : job.kept_by_restart;
    const double speed = kLeastSpeed + kept * job.goodput(size) / (usual > 0 ? usual : 1);
    const double worth = fairness == 0 ? std::log(speed) : std::pow(speed, fairness) / fairness;
    if (options.empty() || worth > options.back().worth) {
      options.push_back({size, (size - job.least) * job.slots_per_rank, worth});
    }
  }
  return options;
}

}  // namespace

double restart_factor(double age, std::size_t restarts, double restart_seconds) {
  const double useful = age - static_cast<double>(restarts) * restart_seconds;
  return useful > 0 ? std::clamp(useful / (age + restart_seconds), kLeastKept, kMostKept)
                    : kLeastKept;
}

// The mean is a sum over the jobs, so this is a knapsack, and a table over the spare slots solves
// it exactly.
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
  // One that waits is owed whatever is left.
  spare = admitted < claimants.size() ? 0 : std::min(spare, wanted);

  std::vector<std::vector<Option>> options;
  std::vector<std::vector<std::uint8_t>> picks(admitted);  // By job, and by the slots to spend.
  std::vector<double> best(spare + 1);
  std::vector<double> next(spare + 1);
  for (std::size_t job = 0; job < admitted; ++job) {
    const auto& own = options.emplace_back(
        options_of(claimants[job], spare, (slots + admitted - 1) / admitted, fairness));
    picks[job].resize(spare + 1);
    std::ranges::transform(best, next.begin(), [&](double sum) { return sum + own[0].worth; });
    for (std::size_t pick = 1; pick < own.size(); ++pick) {
      const auto [ranks, cost, worth] = own[pick];
      for (std::size_t spent = cost; spent <= spare; ++spent) {
        if (best[spent - cost] + worth <= next[spent]) continue;
        next[spent] = best[spent - cost] + worth;
        picks[job][spent] = static_cast<std::uint8_t>(pick);
      }
    }
    best.swap(next);
  }
  std::vector<std::size_t> ranks(claimants.size());
  for (std::size_t job = admitted; job-- > 0;) {
    const Option& chosen = options[job][picks[job][spare]];
    ranks[job] = chosen.ranks;
    spare -= chosen.extra_slots;
  }
  return ranks;
}

}  // namespace waypost
