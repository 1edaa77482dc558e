#pragma once

#include <cstdint>
#include <string_view>

namespace waypost {

// SplitMix64. Stored experiments replay through these draws, so the sequences never change, and
// nothing here uses the standard library's distributions, which differ between implementations.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  // An independent stream, a function of this one's current state and the label alone.
  Random fork(std::uint64_t label) const;
  Random fork(std::string_view label) const;

  std::uint64_t bits();
  std::uint32_t seed32() { return static_cast<std::uint32_t>(bits() >> 32U); }
  double unit();                             // In [0, 1).
  std::uint64_t below(std::uint64_t bound);  // In [0, bound).
  double normal();

 private:
  std::uint64_t state_;
};

// From the operating system, for names and for runs without a seed.
std::uint64_t fresh_entropy();

}  // namespace waypost
