#pragma once

#include <optional>
#include <span>

namespace waypost {

struct Placement {
  std::size_t nodes = 1;
  std::size_t ranks = 1;
};

// The mean time of a pass that ends in averaging the gradients.
struct Timing {
  Placement placement;
  double local_batch = 1;
  double seconds = 0;
  std::optional<double> compute_seconds;  // The same without the wait for the other ranks.
};

// How long a step of data-parallel training takes, after Pollux (Qiao et al., OSDI 2021).
struct ThroughputModel {
  static constexpr double kFloor = 1e-8;

  // A fixed time, and one for each sample or for each rank past the second.
  struct Line {
    double base = kFloor;
    double slope = kFloor;
  };

  Line compute;
  Line across_nodes;
  Line within_node;
  double overlap = 1;  // From 1, where the network waits for the computing, to 10.

  // What has not been observed is taken to be cheap, so that it gets tried. That depends on
  // whether more ranks mean smaller batches, as with `fixed_total`, or can mean larger ones.
  static ThroughputModel fit(std::span<const Timing> timings, bool fixed_total);

  double compute_seconds(double local_batch) const;
  double network_seconds(Placement placement) const;
  double step_seconds(Placement placement, double local_batch, std::size_t extra_passes) const;
};

}  // namespace waypost
