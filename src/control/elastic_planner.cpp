#include "control/elastic_planner.h"

#include <algorithm>

namespace waypost {
namespace {

// A restart becomes worthwhile as a trial ages, so the best plan changes even without an event.
constexpr double kReplanSeconds = 0.25;

// The result has as much of each resource as any one node has.
NodeResources largest_node_of(const ResourcePool& pool) {
  return NodeResources(pool.clamp_to_largest_node(pool.capacity()));
}

// Ranks with a part of a GPU each go to another node rather than share a device.
std::size_t ranks_per_node(const ResourcePool& pool, const NodeResources& node,
                           const Resources& each) {
  const std::size_t apart = node.free_slots_for(each, Sharing::kNone);
  const bool spreads = each.shares_gpu() && pool.slots_for(each, Sharing::kNone) > apart;
  return std::max<std::size_t>(spreads ? apart : node.free_slots_for(each), 1);
}

// Lowers each running trial's `ranks_per_node` to what the others leave it on its best node. A
// trial that is split would otherwise restart again and again, for a node that is never free.
void limit_to_free_room(std::vector<Claimant>& claims, const std::vector<const Grant*>& grants,
                        std::size_t slots, std::size_t slots_per_node) {
  std::map<std::size_t, std::size_t> used;  // In slots, by node.
  for (std::size_t i = 0; i < claims.size(); ++i) {
    if (grants[i] == nullptr) continue;
    for (const std::size_t node : grants[i]->nodes) used[node] += claims[i].slots_per_rank;
  }
  if (used.size() * slots_per_node < slots) return;  // Some node is empty.
  std::size_t least_used = slots_per_node;
  for (const auto& [node, taken] : used) least_used = std::min(least_used, taken);
  for (std::size_t i = 0; i < claims.size(); ++i) {
    if (grants[i] == nullptr) continue;
    Claimant& claim = claims[i];
    std::map<std::size_t, std::size_t> own;
    for (const std::size_t node : grants[i]->nodes) own[node] += claim.slots_per_rank;
    std::size_t by_others = least_used;
    for (const auto& [node, taken] : own) by_others = std::min(by_others, used[node] - taken);
    claim.ranks_per_node = std::clamp<std::size_t>(
        (slots_per_node - by_others) / claim.slots_per_rank, 1, claim.ranks_per_node);
  }
}

}  // namespace

ElasticPlanner::ElasticPlanner(Ledger& ledger, const ResourcePool& pool, const Rescales& rescales,
                               const TrialRuns& runs, TrialLauncher& launcher, Admission& admission)
    : ledger_(ledger),
      pool_(pool),
      rescales_(rescales),
      runs_(runs),
      launcher_(launcher),
      admission_(admission),
      slots_(pool.slots_for(launcher.default_demand().resources)),
      largest_node_(largest_node_of(pool)) {}

void ElasticPlanner::on_pool_changed() {
  slots_ = pool_.slots_for(launcher_.default_demand().resources);
  largest_node_ = largest_node_of(pool_);
  invalidate_plan();
}

bool ElasticPlanner::step(Now now) {
  const std::size_t fewest_ranks = launcher_.default_demand().ranks;
  if (slots_ < fewest_ranks) return false;
  if (!is_plan_stale_ && now.steady - planned_at_ < kReplanSeconds) return start_planned(now);
  const std::vector<const Trial*> trials = contenders();
  std::vector<Claimant> claims;
  std::size_t needed = fewest_ranks;
  for (const Trial* trial : trials) {
    const Claimant& claim = claims.emplace_back(claim_of(*trial));
    needed += claim.least * claim.slots_per_rank;
  }
  const bool one_more_fits =
      needed <= slots_ && trials.size() < ledger_.settings().concurrency_limit();
  is_plan_stale_ = one_more_fits && admission_.admit();
  if (is_plan_stale_) return true;
  // The slots of a trial that is about to be created must not go to the others.
  if (one_more_fits && admission_.waits_for_sampler()) {
    invalidate_plan();
    return false;
  }
  plan(trials, std::move(claims), now);
  return start_planned(now);
}

// Returns the running trials, and then as many pending ones as may run beside them.
std::vector<const Trial*> ElasticPlanner::contenders() const {
  const ExperimentState& state = ledger_.state();
  std::vector<const Trial*> trials;
  for (const auto& [index, run] : runs_) {
    if (run.has_worker() || rescales_.has_begun(index)) trials.push_back(&state.trial(index));
  }
  const std::size_t limit = std::min(state.settings().concurrency_limit(), slots_);
  for (const std::size_t index : state.pending()) {
    if (trials.size() >= limit) break;
    if (!runs_.contains(index) || !rescales_.has_begun(index))
      trials.push_back(&state.trial(index));
  }
  return trials;
}

Claimant ElasticPlanner::claim_of(const Trial& trial) const {
  const WorkerRange range = *ledger_.settings().workers;
  const bool has_own_resources = !trial.resources.is_null();
  const Resources each =
      has_own_resources ? Resources::demand(trial.resources) : launcher_.default_demand().resources;
  const std::size_t own_slots =
      has_own_resources ? std::max(pool_.slots_for(each), range.least) : slots_;
  // Ranks that share a GPU gain nothing, and NCCL refuses them.
  const std::size_t useful = std::min(
      pool_.most_ranks(), each.shares_gpu() ? pool_.slots_for(each, Sharing::kNone) : SIZE_MAX);
  Claimant claim{range.least, std::min({range.most, own_slots, std::max(range.least, useful)})};
  claim.slots_per_rank = std::min((slots_ + own_slots - 1) / own_slots, slots_ / range.least);
  claim.ranks_per_node = ranks_per_node(pool_, largest_node_, each);
  const TrialRun* run = runs_.find(trial.index);
  if (run != nullptr && run->has_worker()) claim.current = trial.workers;
  if (trial.is_sized_by_hand || rescales_.has_begun(trial.index)) {
    claim.least = claim.most =
        std::min(launcher_.ranks_for(trial, each), slots_ / claim.slots_per_rank);
  } else if (claim.current > 0 && !run->can_rescale()) {
    claim.least = claim.most = claim.current;
  }
  return claim;
}

// Records each trial's new size, and asks the running ones to rescale.
void ElasticPlanner::plan(const std::vector<const Trial*>& trials, std::vector<Claimant> claims,
                          Now now) {
  speeds_.refit_some(now.steady);
  const std::size_t slots_per_node =
      largest_node_.free_slots_for(launcher_.default_demand().resources);
  if (slots_per_node < slots_) {
    std::vector<const Grant*> grants(trials.size());
    for (std::size_t i = 0; i < trials.size(); ++i) {
      if (claims[i].current > 0) grants[i] = &runs_.find(trials[i]->index)->grant();
    }
    limit_to_free_room(claims, grants, slots_, slots_per_node);
  }
  for (std::size_t i = 0; i < trials.size(); ++i) {
    claims[i].goodput = speeds_.goodput_of(*trials[i], claims[i]);
    if (claims[i].current > 0) {
      claims[i].restart_factor = speeds_.restart_factor_of(*trials[i], now.steady);
    }
  }
  const std::vector<std::size_t> sizes =
      allocate(claims, slots_, *ledger_.settings().elastic_fairness);
  planned_at_ = now.steady;
  planned_starts_.clear();
  for (std::size_t i = 0; i < trials.size() && sizes[i] > 0; ++i) {
    const Trial& trial = *trials[i];
    if (claims[i].current == 0) planned_starts_.push_back(trial.index);
    const std::size_t size = trial.wanted_workers.value_or(launcher_.default_demand().ranks);
    if (trial.is_sized_by_hand || sizes[i] == size) continue;
    ledger_.record(fact::Rescaled{trial.index, sizes[i]});
    launcher_.request_rescale(trial);
  }
}

// The plan has capacity for all of its trials, so none is held up by a later one that starts first.
bool ElasticPlanner::start_planned(Now now) {
  if (launcher_.at_concurrency_limit()) return false;
  const Trial* placed = launcher_.try_start_rescaled(now);
  for (auto next = planned_starts_.begin(); placed == nullptr; ++next) {
    if (next == planned_starts_.end()) return false;
    const Trial& trial = ledger_.state().trial(*next);
    if (trial.status == TrialStatus::kPending && launcher_.try_start(trial, now)) placed = &trial;
  }
  if (placed->status == TrialStatus::kRunning) {
    speeds_.on_started(*placed, now.steady);
  } else {
    invalidate_plan();  // The trial has ended without running, and its share is free.
  }
  return true;
}

}  // namespace waypost
