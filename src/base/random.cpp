#include "base/random.h"

#include <sys/random.h>

#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "base/hash.h"

namespace waypost {

Random Random::fork(std::uint64_t label) const {
  return Random(Random(Random(state_).bits() ^ label).bits());
}

Random Random::fork(std::string_view label) const { return fork(hash_bytes(label).low); }

std::uint64_t Random::bits() {
  std::uint64_t z = state_ += 0x9e3779b97f4a7c15ULL;
  z = (z ^ (z >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27U)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31U);
}

double Random::unit() { return static_cast<double>(bits() >> 11U) * 0x1.0p-53; }

std::uint64_t Random::below(std::uint64_t bound) {
  // Draws under this threshold would favour small results.
  const std::uint64_t threshold = -bound % bound;
  for (;;) {
    const std::uint64_t draw = bits();
    if (draw >= threshold) return draw % bound;
  }
}

double Random::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - unit()));
  return radius * std::cos(2 * std::numbers::pi * unit());
}

std::uint64_t fresh_entropy() {
  std::uint64_t value = 0;
  if (getentropy(&value, sizeof value) != 0) fail_system("read random bytes");
  return value;
}

}  // namespace waypost
