#pragma once

#include <functional>

#include "numeric/gaussian_process.h"
#include "search/tried_points.h"

namespace waypost {

// Returns the logarithm of the amount by which a value is expected to exceed `incumbent`. It stays
// finite far below the incumbent, where the amount itself underflows.
// Ament et al., "Unexpected Improvements to Expected Improvement", NeurIPS 2023.
double log_expected_improvement(const GaussianProcess::Estimate& estimate, double incumbent);
double chance_of_improvement(const GaussianProcess::Estimate& estimate, double incumbent);
double log_chance_of_improvement(const GaussianProcess::Estimate& estimate, double incumbent);

// Returns a few points that each differ from `point` in one parameter, by a step that is not small.
std::vector<Cube::Point> neighbours_of(const Cube::Point& point, const Cube& cube, Random& random);

struct Candidate {
  Cube::Point point;
  double worth = 0;
};

// Gives the worth of trying each of the points.
using Acquisition = std::function<std::vector<double>(std::span<const Cube::Point>)>;

// Looks for the untried point of the highest worth: at random and near `seeds`, and then for some
// rounds near the best so far. It needs no gradient, so it suits any kind of axis. Returns the best
// few, best first, or nothing if it found no untried point.
std::vector<Candidate> maximize_acquisition(const Acquisition& worth_of, const Cube& cube,
                                            const TriedPoints& tried,
                                            const std::vector<Cube::Point>& seeds, int rounds,
                                            Random& random);

}  // namespace waypost
