#pragma once

#include <vector>

#include "elastic/gradient_noise.h"
#include "elastic/throughput.h"

namespace waypost {

// The batch sizes that a job may train with. A total is the sum over all ranks and passes of one
// optimizer step. A local size is that of one pass on one rank.
struct BatchRange {
  std::size_t initial_total = 1;
  std::size_t max_total = 1;
  std::size_t min_local = 1;
  std::size_t max_local = SIZE_MAX;
  bool accumulates = false;  // Whether the job can accumulate gradients over several passes.
};

// How the batch of one optimizer step is divided on each rank.
struct Batching {
  std::size_t local = 0;         // The samples in one pass.
  std::size_t extra_passes = 0;  // The passes that only accumulate gradients, before the last pass.

  bool operator==(const Batching&) const = default;
};

// The measurements that a job reports about itself. docs/formats.md describes their Value.
struct JobProfile {
  BatchRange batches;
  // The default is pure noise, so that no batch counts as too large until the noise is measured.
  GradientNoise noise{0, 1};
  std::vector<Timing> timings;

  static JobProfile from_value(const Value& value);
};

// Predicts a job's goodput, which is its training progress per second: throughput times the
// statistical efficiency of a sample at that batch size. The model is that of Pollux (Qiao et al.,
// OSDI 2021). It is an immutable value.
class Goodput {
 public:
  Goodput(ThroughputModel model, GradientNoise noise, BatchRange batches)
      : model_(model), noise_(noise), batches_(batches) {}
  explicit Goodput(const JobProfile& profile);

  // Returns samples per second.
  double throughput(Placement placement, Batching batching) const;
  // Returns the progress that a sample makes, relative to a sample of the initial batch.
  double efficiency(std::size_t total_batch) const;
  // Returns the goodput, or 0 if the total batch is smaller than the initial one.
  double at(Placement placement, Batching batching) const;
  Batching best_batching(Placement placement) const;
  // Returns the best batching, or `current` if the best gains too little to be worth a switch.
  Batching next_batching(Placement placement, Batching current) const;
  // Returns the goodput with the best batching, or 0 for a placement without ranks.
  double best(Placement placement) const;

 private:
  Batching split(double total, std::size_t ranks) const;

  ThroughputModel model_;
  GradientNoise noise_;
  BatchRange batches_;
};

}  // namespace waypost
