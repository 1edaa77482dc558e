#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace waypost {

struct Placement {
  std::size_t nodes = 1;
  std::size_t ranks = 1;
};

// The measured mean time of a pass that ends with averaging the gradients over the ranks.
struct Timing {
  Placement placement;
  double local_batch = 1;
  double seconds = 0;
  // The part of `seconds` not spent waiting for other ranks.
  std::optional<double> compute_seconds;
};

// Whether more ranks divide the same total batch, or may train with a larger one.
enum class TotalBatch : std::uint8_t { kFixed, kMayGrow };

// Predicts the time of a step of data-parallel training from a compute time and a network time,
// which partly overlap. The model is that of Pollux (Qiao et al., OSDI 2021).
struct ThroughputModel {
  static constexpr double kFloor = 1e-8;

  // A time in seconds that is linear in the samples of a pass (for compute) or in the ranks beyond
  // the second (for the network).
  struct Line {
    double base = kFloor;
    double slope = kFloor;
  };

  Line compute;
  Line across_nodes;
  Line within_node;
  // Ranges from 1, where compute and network times add up, to 10, where the longer one hides nearly
  // all of the other.
  double overlap = 1;

  // Fits the model to the timings. A cost that they do not reveal is assumed to be low, so that the
  // allocator tries the untested sizes. Which assumption is optimistic depends on `total_batch`.
  static ThroughputModel fit(std::span<const Timing> timings, TotalBatch total_batch);

  double compute_seconds(double local_batch) const;
  double network_seconds(Placement placement) const;
  double step_seconds(Placement placement, double local_batch, std::size_t extra_passes) const;
};

}  // namespace waypost
