#pragma once

#include "numeric/gaussian_process.h"
#include "numeric/pareto.h"
#include "numeric/warp.h"

namespace waypost {

// What a new result is expected to add to the hypervolume of a Pareto front, if its objectives are
// independent. The region that the front leaves open is cut into boxes, in each of which the
// expectation is a product. Volumes are in the objectives' own units, not the models'. It is
// immutable.
// Yang et al., "Efficient computation of expected hypervolume improvement using box decomposition
// algorithms", Journal of Global Optimization 2019.
class FrontGain {
 public:
  // Where volume is counted from. Far from the front, extending it gains more than filling it.
  enum class Reference : std::uint8_t { kNearFront, kWorstTrial };

  // `front` is not empty, and is as non_dominated orders it. `warps` are those of the objectives.
  FrontGain(std::vector<Standing> front, std::span<const Warp* const> warps, Reference reference);

  // Each takes an estimate for each objective. The gain is a share of the front's bounding box.
  double log_expected(std::span<const GaussianProcess::Estimate> estimates) const;
  double chance(std::span<const GaussianProcess::Estimate> estimates) const;

 private:
  // The levels of one objective at which boxes begin, in rising order.
  struct Levels {
    std::vector<double> scores;
    std::vector<double> warped;
    std::vector<double> slopes;  // Of the score against the warped value, up to the next level.
  };

  void place_levels(const std::vector<Standing>& front, std::span<const Warp* const> warps,
                    Reference reference);
  bool cut_into_boxes(const std::vector<Standing>& front);
  // `above` has a measure of what lies above each level, and then a 0, for each objective.
  double sum_over_boxes(const std::vector<std::vector<double>>& above) const;

  std::vector<Levels> levels_;
  // Each box has a lower and an upper level for each objective. One past the last level is
  // infinity.
  std::vector<std::uint16_t> boxes_;
};

}  // namespace waypost
