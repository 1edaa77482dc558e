#pragma once

#include <array>
#include <span>
#include <vector>

#include "search/sampler.h"

namespace waypost {

// Sobol points with Owen's scrambling: each is uniform in the unit cube, and together they fill it
// more evenly than independent ones do.
class SobolSequence {
 public:
  // The table of direction numbers ends here. Further axes use it again, with the points in another
  // order for each pass, so they are as even among themselves, but not against the other passes.
  static constexpr std::size_t kTableAxes = 256;

  SobolSequence(std::size_t axes, const Random& random);

  std::vector<double> point(std::uint64_t index) const;
  // Before scrambling, in units of 2**-32. `axis` must be in the table.
  std::uint32_t plain(std::uint32_t index, std::size_t axis) const;

 private:
  using Directions = std::array<std::uint32_t, 32>;

  std::size_t axes_;
  Random random_;
  std::vector<Directions> directions_;
};

std::unique_ptr<Sampler> make_sobol_sampler(const Value& space, const Random& random);

// From the second axis on: a primitive polynomial's bits, then a number for each of its degrees.
std::span<const std::uint16_t> sobol_table();

}  // namespace waypost
