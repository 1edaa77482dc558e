#pragma once

#include <array>
#include <span>
#include <vector>

#include "search/sampler.h"

namespace waypost {

// A Sobol sequence with Owen scrambling. Each point is uniform in the unit cube, and together the
// points fill it more evenly than independent ones do. Its sampler owns it. It is immutable.
class SobolSequence {
 public:
  // The number of axes in the table of direction numbers. Further axes reuse the table in blocks,
  // each with the points in another order. The points are evenly spread within a block of axes, but
  // not across blocks.
  static constexpr std::size_t kTableAxes = 256;

  SobolSequence(std::size_t axes, const Random& random);

  std::vector<double> point(std::uint64_t index) const;
  // Returns a coordinate before scrambling, in units of 2**-32. `axis` must be below kTableAxes.
  std::uint32_t unscrambled(std::uint32_t index, std::size_t axis) const;

 private:
  using Directions = std::array<std::uint32_t, 32>;

  std::size_t axes_;
  Random random_;
  std::vector<Directions> directions_;
};

std::unique_ptr<Sampler> make_sobol_sampler(const Value& space, const Random& random);

// Returns the table of direction numbers. For each axis after the first, it holds the bits of a
// primitive polynomial and then as many initial numbers as the polynomial's degree.
std::span<const std::uint16_t> sobol_table();

}  // namespace waypost
