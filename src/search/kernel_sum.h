#pragma once

#include <cstddef>

namespace waypost {

// The arguments of TPE's inner loop, which sums kernels at a fixed number of candidates. A cost is
// a negative log2. Kernel k adds 2**-cost, where cost is costs[k] plus the sum over the axes of
//   min((coordinate - scales[axis] * centre)**2, cap).
// The caller owns the arrays. They are plain pointers, so that no inline function of the standard
// library gets compiled for AVX2.
struct KernelSum {
  static constexpr std::size_t kCandidates = 32;

  std::size_t axes = 0;
  std::size_t kernels = 0;
  const float* centres = nullptr;      // A row of `axes` for each kernel.
  const float* costs = nullptr;        // One for each kernel.
  const float* scales = nullptr;       // One for each axis.
  const float* coordinates = nullptr;  // A row of kCandidates for each axis, already scaled.
  const float* caps = nullptr;         // A row of kCandidates for each axis.

  // The result for candidate i is sums[i] * 2**-min_costs[i], a form that cannot underflow. The
  // caller puts the sum's first term in these two arrays.
  float* min_costs = nullptr;
  float* sums = nullptr;
};

// Uses the widest instructions that the CPU has. Each candidate has its own SIMD lane and undergoes
// the same operations in the same order, so all variants give the same bits.
void sum_kernels(const KernelSum& args);

void sum_kernels_baseline(const KernelSum& args);
bool has_avx2();
void sum_kernels_avx2(const KernelSum& args);

}  // namespace waypost
