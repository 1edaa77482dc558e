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

enum class Link : std::uint8_t { kWithinNode, kAcrossNodes };

Link link_of(Placement placement) {
  return placement.nodes > 1 ? Link::kAcrossNodes : Link::kWithinNode;
}

double square(double x) { return x * x; }

// A single rank has no network time, so its whole time is compute.
std::optional<double> compute_part(const Timing& timing) {
  if (timing.compute_seconds || timing.placement.ranks > 1) return timing.compute_seconds;
  return timing.seconds;
}

double error_of_fit(const ThroughputModel& model, std::span<const Timing> timings) {
  double step_error = 0;
  double compute_error = 0;
  double compute_timings = 0;
  for (const Timing& each : timings) {
    step_error +=
        square(std::log(model.step_seconds(each.placement, each.local_batch, 0) / each.seconds));
    if (const std::optional<double> measured = compute_part(each)) {
      compute_error += square(std::log(model.compute_seconds(each.local_batch) / *measured));
      ++compute_timings;
    }
  }
  double penalty = kOverlapPenalty * square(model.overlap - 1);
  for (const ThroughputModel::Line& line : {model.across_nodes, model.within_node}) {
    if (line.slope > ThroughputModel::kFloor)
      penalty += kSlopePenalty * square(line.slope / line.base);
  }
  return std::sqrt(step_error / static_cast<double>(timings.size())) +
         std::sqrt(compute_error / std::max(compute_timings, 1.0)) + penalty;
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

ThroughputModel ThroughputModel::fit(std::span<const Timing> timings, TotalBatch total_batch) {
  ThroughputModel model;
  if (timings.empty()) return model;
  double seconds = 0;
  double batch = 0;
  for (const Timing& each : timings) {
    seconds += compute_part(each).value_or(each.seconds) / static_cast<double>(timings.size());
    batch += each.local_batch / static_cast<double>(timings.size());
  }
  // Only the parameters that the timings constrain are fitted. The optimizer works on their
  // logarithms, which keeps them positive.
  std::vector<double*> parameters;
  std::vector<double> start;
  const auto add_parameter = [&](double& parameter, double guess) {
    parameters.push_back(&parameter);
    start.push_back(std::log(guess));
  };
  add_parameter(model.compute.slope, seconds / 2 / batch);
  if (std::ranges::any_of(timings, [&](const Timing& each) {
        return each.local_batch != timings[0].local_batch;
      })) {
    add_parameter(model.compute.base, seconds / 4);
  } else if (total_batch == TotalBatch::kMayGrow) {
    model.compute.base = seconds / 2;
  }
  // Returns whether the timings constrain this link's time.
  const auto add_network_parameters = [&](Line& line, Link link) {
    std::size_t max_ranks = 0;
    for (const Timing& each : timings) {
      if (link_of(each.placement) == link) max_ranks = std::max(max_ranks, each.placement.ranks);
    }
    // A single timing without compute_seconds cannot be split into compute and network time.
    if (max_ranks < 2 || (timings.size() == 1 && !timings[0].compute_seconds)) return false;
    add_parameter(line.base, seconds / 8);
    if (max_ranks > 2) add_parameter(line.slope, seconds / 80);
    return true;
  };
  const bool spans_nodes = add_network_parameters(model.across_nodes, Link::kAcrossNodes);
  double overlap_odds = 0;
  if (add_network_parameters(model.within_node, Link::kWithinNode) || spans_nodes)
    add_parameter(overlap_odds, 0.01);

  const auto apply_point = [&](const std::vector<double>& point) {
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      *parameters[i] = std::max(std::exp(std::min(point[i], 30.0)), kFloor);
    }
    model.overlap = std::lerp(1.0, kMaxOverlap, overlap_odds / (1 + overlap_odds));
    return error_of_fit(model, timings);
  };
  apply_point(minimize(apply_point, start));
  if (!spans_nodes) {
    model.across_nodes = {kUnseenNetworkFactor * model.within_node.base,
                          kUnseenNetworkFactor * model.within_node.slope};
  }
  return model;
}

}  // namespace waypost
