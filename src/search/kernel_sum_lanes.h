#pragma once

#include "search/kernel_sum.h"

namespace waypost {

// Implements sum_kernels for any SIMD width. Each width is instantiated in a file of its own.
template <class Floats, class Integers>
class KernelLanes {
 public:
  static void run(const KernelSum& args) {
    for (std::size_t first = 0; first < KernelSum::kCandidates; first += kVectors * kLanes) {
      for (std::size_t kernel = 0; kernel < args.kernels; ++kernel) add_kernel(args, kernel, first);
    }
  }

 private:
  static constexpr std::size_t kLanes = sizeof(Floats) / sizeof(float);
  static constexpr std::size_t kVectors = 4;
  static_assert(KernelSum::kCandidates % (kVectors * kLanes) == 0);

  static Floats load(const float* from) {
    Floats loaded;
    __builtin_memcpy(&loaded, from, sizeof loaded);
    return loaded;
  }

  static void store(float* to, Floats value) { __builtin_memcpy(to, &value, sizeof value); }

  static Floats smaller(Floats a, Floats b) { return a < b ? a : b; }

  // Returns 2**-x for x >= 0, to 1 part in 10,000. x is capped to avoid denormals, which are slow.
  static Floats exp2_negative(Floats x) {
    x = smaller(x, Floats{} + 60.0F);
    const auto whole = __builtin_convertvector(x, Integers);
    const Floats fraction = x - __builtin_convertvector(whole, Floats);
    const Floats power =
        1.0F + fraction * (-0.69190F + fraction * (0.23158F + fraction * -0.03968F));
    return __builtin_bit_cast(Floats, __builtin_bit_cast(Integers, power) - (whole << 23));
  }

  static void add_kernel(const KernelSum& args, std::size_t kernel, std::size_t first) {
    const float* centre = args.centres + kernel * args.axes;
    const Floats start = Floats{} + args.costs[kernel];
    // Four independent sums hide the latency of addition.
    Floats a = start, b = start, c = start, d = start;
    for (std::size_t axis = 0; axis < args.axes; ++axis) {
      const float scaled = centre[axis] * args.scales[axis];
      const auto term = [&](std::size_t vector) {
        const std::size_t at = axis * KernelSum::kCandidates + first + vector * kLanes;
        const Floats gap = load(args.coordinates + at) - scaled;
        return smaller(gap * gap, load(args.caps + at));
      };
      a += term(0);
      b += term(1);
      c += term(2);
      d += term(3);
    }
    add_costs(args, first, a);
    add_costs(args, first + kLanes, b);
    add_costs(args, first + 2 * kLanes, c);
    add_costs(args, first + 3 * kLanes, d);
  }

  [[gnu::always_inline]] static void add_costs(const KernelSum& args, std::size_t at, Floats cost) {
    const Floats min_cost = load(args.min_costs + at);
    const Floats sum = load(args.sums + at);
    const Floats ratio = exp2_negative(cost < min_cost ? min_cost - cost : cost - min_cost);
    store(args.sums + at, cost < min_cost ? sum * ratio + 1.0F : sum + ratio);
    store(args.min_costs + at, smaller(cost, min_cost));
  }
};

}  // namespace waypost
