#pragma once

#include <cstddef>

namespace waypost {

// The inner loop of TPE: a sum of kernels, at each of a fixed number of candidates.
// Kernel k is 2**-cost, where cost = costs[k] + the sum over the axes of
//   min((place - scales[axis] * centre)**2, cap).
// Only plain pointers, so that no inline function of the library gets compiled for AVX2.
struct KernelSum {
  static constexpr std::size_t kCandidates = 32;

  std::size_t axes = 0;
  std::size_t kernels = 0;
  const float* centres = nullptr;  // A row of `axes` for each kernel.
  const float* costs = nullptr;
  const float* scales = nullptr;
  const float* places = nullptr;  // A row of kCandidates for each axis, already scaled.
  const float* caps = nullptr;    // Likewise.

  // Each candidate's sum is sums[i] * 2**-least_costs[i], which cannot underflow. They hold a
  // first term when the call begins.
  float* least_costs = nullptr;
  float* sums = nullptr;
};

// With the widest instructions this CPU has. Each candidate has a lane to itself and meets the same
// operations in the same order, so all variants give the same bits.
void sum_kernels(const KernelSum& job);

void sum_kernels_baseline(const KernelSum& job);
bool has_avx2();
void sum_kernels_avx2(const KernelSum& job);

}  // namespace waypost
