#include "elastic/throughput.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "numeric/simplex.h"

namespace waypost {
namespace {

constexpr double kMaxOverlap = 10;
constexpr double kOverlapPenalty = 0.001;
constexpr double kSlopePenalty = 0.01;
constexpr double kUnseenNetworkFactor = 1.1;

double square(double x) { return x * x; }

// A lone rank waits for nobody.
std::optional<double> compute_part(const Timing& timing) {
  if (timing.compute_seconds || timing.placement.ranks > 1) return timing.compute_seconds;
  return timing.seconds;
}

double error_of_fit(const ThroughputModel& model, std::span<const Timing> timings) {
  double step_error = 0;
  double compute_error = 0;
  double computes = 0;
  for (const Timing& each : timings) {
    step_error +=
        square(std::log(model.step_seconds(each.placement, each.local_batch, 0) / each.seconds));
    if (const std::optional<double> seen = compute_part(each)) {
      compute_error += square(std::log(model.compute_seconds(each.local_batch) / *seen));
      ++computes;
    }
  }
  double penalty = kOverlapPenalty * square(model.overlap - 1);
  for (const ThroughputModel::Line& line : {model.across_nodes, model.within_node}) {
    if (line.slope > ThroughputModel::kFloor)
      penalty += kSlopePenalty * square(line.slope / line.base);
  }
  return std::sqrt(step_error / static_cast<double>(timings.size())) +
         std::sqrt(compute_error / std::max(computes, 1.0)) + penalty;
}

}  // namespace

double ThroughputModel::compute_seconds(double local_batch) const {
  return compute.base + compute.slope * local_batch;
}

double ThroughputModel::network_seconds(Placement placement) const {
  if (placement.ranks <= 1) return kFloor;
  const Line& line = placement.nodes > 1 ? across_nodes : within_node;
  return line.base + line.slope * static_cast<double>(placement.ranks - 2);
}

double ThroughputModel::step_seconds(Placement placement, double local_batch,
                                     std::size_t extra_passes) const {
  const double computing = compute_seconds(local_batch);
  const double ratio = network_seconds(placement) / computing;
  const double last_pass = std::pow(1 + std::pow(ratio, overlap), 1 / overlap);
  return computing * (static_cast<double>(extra_passes) + last_pass);
}

ThroughputModel ThroughputModel::fit(std::span<const Timing> timings, bool fixed_total) {
  ThroughputModel model;
  if (timings.empty()) return model;
  double seconds = 0;
  double batch = 0;
  for (const Timing& each : timings) {
    seconds += compute_part(each).value_or(each.seconds) / static_cast<double>(timings.size());
    batch += each.local_batch / static_cast<double>(timings.size());
  }
  // The terms that the timings say something about are searched by their logarithms.
  std::vector<double*> terms;
  std::vector<double> start;
  const auto search = [&](double& term, double guess) {
    terms.push_back(&term);
    start.push_back(std::log(guess));
  };
  search(model.compute.slope, seconds / 2 / batch);
  if (std::ranges::any_of(timings, [&](const Timing& each) {
        return each.local_batch != timings[0].local_batch;
      })) {
    search(model.compute.base, seconds / 4);
  } else if (!fixed_total) {
    model.compute.base = seconds / 2;
  }
  const auto search_network = [&](Line& line, bool across) {
    std::size_t most = 0;
    for (const Timing& each : timings) {
      if ((each.placement.nodes > 1) == across) most = std::max(most, each.placement.ranks);
    }
    // Without a second look, the time of one size cannot be split into its two parts.
    if (most < 2 || (timings.size() == 1 && !timings[0].compute_seconds)) return false;
    search(line.base, seconds / 8);
    if (most > 2) search(line.slope, seconds / 80);
    return true;
  };
  const bool spans_nodes = search_network(model.across_nodes, true);
  double overlap_odds = 0;
  if (search_network(model.within_node, false) || spans_nodes) search(overlap_odds, 0.01);

  const auto adopt = [&](const std::vector<double>& point) {
    for (std::size_t i = 0; i < terms.size(); ++i) {
      *terms[i] = std::max(std::exp(std::min(point[i], 30.0)), kFloor);
    }
    model.overlap = std::lerp(1.0, kMaxOverlap, overlap_odds / (1 + overlap_odds));
    return error_of_fit(model, timings);
  };
  adopt(minimize(adopt, start));
  if (!spans_nodes) {
    model.across_nodes = {kUnseenNetworkFactor * model.within_node.base,
                          kUnseenNetworkFactor * model.within_node.slope};
  }
  return model;
}

}  // namespace waypost
