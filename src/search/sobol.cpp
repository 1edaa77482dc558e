#include "search/sobol.h"

#include <algorithm>
#include <bit>

#include "search/cube.h"

namespace waypost {
namespace {

constexpr unsigned kBits = 32;

// Applies Owen scrambling: whether a bit is flipped is a random function of the bits above it. One
// draw supplies the flips for a subtree that is four bits deep.
std::uint32_t scrambled(std::uint32_t value, const Random& random) {
  constexpr unsigned kDepth = 4;
  const std::uint64_t marked = value | (std::uint64_t{1} << kBits);
  std::uint32_t flips = 0;
  for (unsigned left = kBits; left > 0;) {
    const std::uint64_t random_bits = random.fork(marked >> left).bits();
    for (std::uint64_t branch = 1; branch < (1U << kDepth);) {
      --left;
      flips |= static_cast<std::uint32_t>((random_bits >> branch) & 1U) << left;
      branch = 2 * branch + ((marked >> left) & 1U);
    }
  }
  return value ^ flips;
}

class SobolSampler final : public Sampler {
 public:
  SobolSampler(const Value& space, const Random& random)
      : cube_(space), sequence_(cube_.axes().size(), random.fork("sobol")), random_(random) {}

  Value propose(std::size_t number) override {
    const std::size_t grid_points = cube_.grid_points();
    return cube_.config(sequence_.point(number / grid_points), number % grid_points,
                        random_.fork(number));
  }

 private:
  Cube cube_;
  SobolSequence sequence_;
  Random random_;
};

}  // namespace

SobolSequence::SobolSequence(std::size_t axes, const Random& random)
    : axes_(axes), random_(random), directions_(std::clamp<std::size_t>(axes, 1, kTableAxes)) {
  for (unsigned i = 0; i < kBits; ++i) directions_[0][i] = 1U << (kBits - 1 - i);
  auto next = sobol_table().begin();
  for (Directions& directions : std::span(directions_).subspan(1)) {
    const unsigned polynomial = *next++;
    const auto degree = static_cast<unsigned>(std::bit_width(polynomial >> 1U));
    for (unsigned i = 0; i < degree; ++i) directions[i] = std::uint32_t{*next++} << (kBits - 1 - i);
    for (unsigned i = degree; i < kBits; ++i) {
      directions[i] = directions[i - degree] >> degree;
      for (unsigned back = 1; back <= degree; ++back) {
        if (((polynomial >> (degree - back)) & 1U) != 0) directions[i] ^= directions[i - back];
      }
    }
  }
}

std::uint32_t SobolSequence::unscrambled(std::uint32_t index, std::size_t axis) const {
  std::uint32_t value = 0;
  for (; index != 0; index &= index - 1) {
    value ^= directions_[axis][static_cast<std::size_t>(std::countr_zero(index))];
  }
  return value;
}

std::vector<double> SobolSequence::point(std::uint64_t index) const {
  // After 2**32 points the sequence starts again under another scrambling.
  const Random cycle = random_.fork(index >> kBits);
  auto row = static_cast<std::uint32_t>(index);
  std::vector<double> coordinates(axes_);
  for (std::size_t axis = 0; axis < axes_; ++axis) {
    const Random random = cycle.fork(axis);
    // Scrambling the row maps each aligned run of 2**k rows to another such run, so the points stay
    // evenly spread.
    if (axis > 0 && axis % kTableAxes == 0) row = scrambled(row, random.fork("order"));
    const std::uint64_t high = scrambled(unscrambled(row, axis % kTableAxes), random);
    const std::uint64_t low = random.fork(row).seed32();
    coordinates[axis] = static_cast<double>(((high << kBits) | low) >> 11U) * 0x1p-53;
  }
  return coordinates;
}

std::unique_ptr<Sampler> make_sobol_sampler(const Value& space, const Random& random) {
  return std::make_unique<SobolSampler>(space, random);
}

}  // namespace waypost
