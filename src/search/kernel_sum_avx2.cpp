#include "search/kernel_sum_lanes.h"

namespace waypost {

void sum_kernels_avx2(const KernelSum& args) {
#ifdef __AVX2__
  using Floats [[gnu::vector_size(32)]] = float;
  using Integers [[gnu::vector_size(32)]] = int;
  KernelLanes<Floats, Integers>::run(args);
#else
  sum_kernels_baseline(args);
#endif
}

}  // namespace waypost
