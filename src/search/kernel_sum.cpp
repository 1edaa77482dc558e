#include "search/kernel_sum_lanes.h"

namespace waypost {

void sum_kernels_baseline(const KernelSum& args) {
  using Floats [[gnu::vector_size(16)]] = float;
  using Integers [[gnu::vector_size(16)]] = int;
  KernelLanes<Floats, Integers>::run(args);
}

#ifdef __x86_64__
bool has_avx2() { return __builtin_cpu_supports("avx2"); }
#else
bool has_avx2() { return false; }
#endif

void sum_kernels(const KernelSum& args) {
  (has_avx2() ? sum_kernels_avx2 : sum_kernels_baseline)(args);
}

}  // namespace waypost
