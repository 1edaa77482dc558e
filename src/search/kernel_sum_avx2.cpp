#include "search/kernel_sum_lanes.h"

namespace waypost {

void sum_kernels_avx2(const KernelSum& job) {
#ifdef __AVX2__
  using Floats [[gnu::vector_size(32)]] = float;
  using Integers [[gnu::vector_size(32)]] = int;
  KernelLanes<Floats, Integers>::run(job);
#else
  sum_kernels_baseline(job);
#endif
}

}  // namespace waypost
