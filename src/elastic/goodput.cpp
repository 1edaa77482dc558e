#include "elastic/goodput.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/item.h"

namespace waypost {
namespace {

constexpr int kTotalsTried = 50;
constexpr double kMinGainToSwitch = 1.05;

double positive(const Value& value) {
  if (!std::isfinite(value.number()) || value.number() <= 0)
    refuse("A profile's sizes and times are above 0.");
  return value.number();
}

std::size_t at_least_one(const Value& value) { return std::max<std::size_t>(value.count(), 1); }

// The tolerance keeps floating-point error from adding a sample.
std::size_t round_up(double count) { return static_cast<std::size_t>(std::ceil(count - 1e-8)); }

std::size_t total_of(Placement placement, Batching batching) {
  return placement.ranks * batching.local * (batching.extra_passes + 1);
}

TotalBatch total_batch_of(const BatchRange& batches) {
  return batches.max_total == batches.initial_total ? TotalBatch::kFixed : TotalBatch::kMayGrow;
}

}  // namespace

JobProfile JobProfile::from_value(const Value& value) {
  JobProfile profile;
  BatchRange& batches = profile.batches;
  batches.initial_total = at_least_one(value.at("batch"));
  batches.max_total =
      std::max(batches.initial_total, value["max_batch"].optional_count().value_or(0));
  if (const Value& bounds = value["local_bounds"]; !bounds.is_null()) {
    batches.min_local = at_least_one(item_at(bounds, 0));
    batches.max_local = std::max(batches.min_local, item_at(bounds, 1).count());
  }
  batches.accumulates = value["accumulates"].is_true();
  if (!value["variance"].is_null()) {
    profile.noise = {value.at("signal").number(), value["variance"].number()};
  }
  for (const Value& each : value.at("timings").list()) {
    const Value& compute = each["compute_seconds"];
    profile.timings.push_back(
        {{at_least_one(each.at("nodes")), at_least_one(each.at("ranks"))},
         positive(each.at("local_batch")),
         positive(each.at("seconds")),
         compute.is_null() ? std::nullopt : std::optional(positive(compute))});
  }
  return profile;
}

Goodput::Goodput(const JobProfile& profile)
    : Goodput(ThroughputModel::fit(profile.timings, total_batch_of(profile.batches)), profile.noise,
              profile.batches) {}

double Goodput::throughput(Placement placement, Batching batching) const {
  return static_cast<double>(total_of(placement, batching)) /
         model_.step_seconds(placement, static_cast<double>(batching.local), batching.extra_passes);
}

double Goodput::efficiency(std::size_t total_batch) const {
  const double scale =
      static_cast<double>(total_batch) / static_cast<double>(batches_.initial_total);
  return noise_.gain(scale) / scale;
}

double Goodput::at(Placement placement, Batching batching) const {
  const std::size_t total = total_of(placement, batching);
  return total < batches_.initial_total ? 0 : throughput(placement, batching) * efficiency(total);
}

Batching Goodput::split(double total, std::size_t ranks) const {
  const double share = total / static_cast<double>(ranks);
  Batching batching{.local = ranks == 1 ? batches_.initial_total : round_up(share)};
  if (batches_.accumulates) {
    // A lone rank needs two gradients in a step to measure the noise that justifies a larger batch.
    const std::size_t min_passes = ranks == 1 && round_up(share) > batches_.initial_total ? 2 : 1;
    const std::size_t passes =
        std::max(min_passes, round_up(share / static_cast<double>(batches_.max_local)));
    batching = {round_up(share / static_cast<double>(passes)), passes - 1};
  }
  batching.local = std::clamp(batching.local, batches_.min_local, batches_.max_local);
  return batching;
}

Batching Goodput::best_batching(Placement placement) const {
  auto total =
      static_cast<double>(std::max(batches_.initial_total, placement.ranks * batches_.min_local));
  const double growth =
      std::pow(static_cast<double>(batches_.max_total) / total, 1.0 / (kTotalsTried - 1));
  Batching best = split(total, placement.ranks);
  double best_goodput = at(placement, best);
  Batching last = best;
  for (int tried = 1; tried < kTotalsTried && growth > 1; ++tried) {
    const Batching candidate = split(total *= growth, placement.ranks);
    if (candidate == std::exchange(last, candidate)) continue;
    if (const double goodput = at(placement, candidate); goodput > best_goodput) {
      best_goodput = goodput;
      best = candidate;
    }
  }
  return best;
}

Batching Goodput::next_batching(Placement placement, Batching current) const {
  const Batching best = best_batching(placement);
  return current.local == 0 || at(placement, best) > kMinGainToSwitch * at(placement, current)
             ? best
             : current;
}

double Goodput::best(Placement placement) const {
  return placement.ranks == 0 ? 0 : at(placement, best_batching(placement));
}

}  // namespace waypost
