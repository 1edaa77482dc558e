#pragma once

#include "search/kernel_sum.h"

// The body of sum_kernels for any width of vector. Each width has one file that instantiates it.
namespace waypost {

template <class Floats, class Integers>
class KernelLanes {
 public:
  static void run(const KernelSum& job) {
    for (std::size_t first = 0; first < KernelSum::kCandidates; first += kVectors * kLanes) {
      for (std::size_t kernel = 0; kernel < job.kernels; ++kernel) add_kernel(job, kernel, first);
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

  // 2**-x for x >= 0, to 1 part in 10,000. It stays clear of denormals, which are slow.
  static Floats halved(Floats x) {
    x = smaller(x, Floats{} + 60.0F);
    const auto whole = __builtin_convertvector(x, Integers);
    const Floats rest = x - __builtin_convertvector(whole, Floats);
    const Floats power = 1.0F + rest * (-0.69190F + rest * (0.23158F + rest * -0.03968F));
    return __builtin_bit_cast(Floats, __builtin_bit_cast(Integers, power) - (whole << 23));
  }

  static void add_kernel(const KernelSum& job, std::size_t kernel, std::size_t first) {
    const float* centre = job.centres + kernel * job.axes;
    const Floats start = Floats{} + job.costs[kernel];
    // Four sums at once hide the latency of addition.
    Floats a = start, b = start, c = start, d = start;
    for (std::size_t axis = 0; axis < job.axes; ++axis) {
      const float scaled = centre[axis] * job.scales[axis];
      const auto term = [&](std::size_t vector) {
        const std::size_t at = axis * KernelSum::kCandidates + first + vector * kLanes;
        const Floats gap = load(job.places + at) - scaled;
        return smaller(gap * gap, load(job.caps + at));
      };
      a += term(0);
      b += term(1);
      c += term(2);
      d += term(3);
    }
    add_costs(job, first, a);
    add_costs(job, first + kLanes, b);
    add_costs(job, first + 2 * kLanes, c);
    add_costs(job, first + 3 * kLanes, d);
  }

  [[gnu::always_inline]] static void add_costs(const KernelSum& job, std::size_t at, Floats cost) {
    const Floats least = load(job.least_costs + at);
    const Floats sum = load(job.sums + at);
    const Floats ratio = halved(cost < least ? least - cost : cost - least);
    store(job.sums + at, cost < least ? sum * ratio + 1.0F : sum + ratio);
    store(job.least_costs + at, smaller(cost, least));
  }
};

}  // namespace waypost
