#pragma once

#include <vector>

#include "elastic/gradient_noise.h"
#include "elastic/throughput.h"

namespace waypost {

// The batches that a job may train with. `initial` and `most` are totals over all ranks.
struct BatchRange {
  std::size_t initial = 1;
  std::size_t most = 1;
  std::size_t least_local = 1;
  std::size_t most_local = SIZE_MAX;
  bool accumulates = false;
};

struct Batching {
  std::size_t local = 0;
  std::size_t extra_passes = 0;  // Whose gradients are accumulated before a step.

  bool operator==(const Batching&) const = default;
};

// What a job has measured of itself. Its Value is described in docs/formats.md.
struct JobProfile {
  BatchRange batches;
  GradientNoise noise{0, 1};  // Until it is measured, no batch is too large.
  std::vector<Timing> timings;

  static JobProfile from_value(const Value& value);
};

// Training progress per second: throughput, times what a sample is worth at that batch size.
class Goodput {
 public:
  Goodput(ThroughputModel model, GradientNoise noise, BatchRange batches)
      : model_(model), noise_(noise), batches_(batches) {}
  explicit Goodput(const JobProfile& profile);

  double throughput(Placement placement, Batching batching) const;
  double efficiency(std::size_t total_batch) const;
  // 0 if that falls short of the initial batch.
  double at(Placement placement, Batching batching) const;
  Batching best_batching(Placement placement) const;
  // The best, unless that gains too little over `present` to be worth a switch.
  Batching next_batching(Placement placement, Batching present) const;
  // At the best batching. 0 without ranks.
  double best(Placement placement) const;

 private:
  Batching split(double total, std::size_t ranks) const;

  ThroughputModel model_;
  GradientNoise noise_;
  BatchRange batches_;
};

}  // namespace waypost
