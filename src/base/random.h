#pragma once

#include <cstdint>
#include <string_view>

namespace waypost {

// A seeded SplitMix64 generator. Stored experiments replay through these draws, so the sequences
// must never change. It avoids the standard library's distributions, which differ between
// implementations. It is a plain value, and is not thread-safe.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  // Returns an independent stream that depends only on this stream's current state and the label.
  Random fork(std::uint64_t label) const;
  Random fork(std::string_view label) const;

  std::uint64_t bits();
  std::uint32_t seed32() { return static_cast<std::uint32_t>(bits() >> 32U); }
  double unit();                             // Returns a number in [0, 1).
  std::uint64_t below(std::uint64_t bound);  // Returns a number in [0, bound).
  double normal();

 private:
  std::uint64_t state_;
};

// Returns random bits from the operating system, for unique names and for runs without a seed.
std::uint64_t fresh_entropy();

}  // namespace waypost
