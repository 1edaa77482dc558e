#include "search/acquisition.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace waypost {
namespace {

constexpr std::size_t kRandomCandidates = 48;
constexpr std::size_t kSeededCandidates = 64;
constexpr std::size_t kCandidatesPerRound = 32;
constexpr std::size_t kSurvivors = 6;

// Moves some of the coordinates by steps of one random size between `least` and `most`.
Cube::Point mutated(Cube::Point point, const Cube& cube, double least, double most,
                    Random& random) {
  const double size = least * std::pow(most / least, random.unit());
  const std::size_t certain = random.below(point.size());
  const double share = random.unit();
  for (std::size_t i = 0; i < point.size(); ++i) {
    const Axis& axis = cube.axes()[i];
    if (std::isnan(point[i])) {
      point[i] = random.unit();  // A new choice may bring this parameter in.
    } else if (i != certain && random.unit() > share) {
      continue;
    } else if (!axis.ordered) {
      if (i == certain || random.unit() < 2 * size) point[i] = random.unit();
    } else {
      const double cell = i == certain && axis.is_discrete() ? 1 / axis.levels : 0;
      point[i] = std::clamp(point[i] + std::max(size, cell) * random.normal(), 0.0, 1 - 0x1p-53);
    }
  }
  return point;
}

// Moves the ordered coordinates by a share of the way from one point to another. Such steps follow
// the ridge on which the best candidates lie.
Cube::Point shifted(Cube::Point point, const Cube::Point& from, const Cube::Point& to,
                    const Cube& cube, Random& random) {
  const double share = random.unit();
  for (std::size_t i = 0; i < point.size(); ++i) {
    const double step = share * (to[i] - from[i]);
    if (std::isnan(point[i])) point[i] = random.unit();
    if (!cube.axes()[i].ordered || std::isnan(step)) continue;
    point[i] = std::clamp(point[i] + step, 0.0, 1 - 0x1p-53);
  }
  return point;
}

}  // namespace

double chance_of_improvement(const GaussianProcess::Estimate& estimate, double incumbent) {
  return std::erfc((incumbent - estimate.mean) / estimate.deviation / std::numbers::sqrt2) / 2;
}

double log_chance_of_improvement(const GaussianProcess::Estimate& estimate, double incumbent) {
  const double z = (estimate.mean - incumbent) / estimate.deviation;
  if (z > -30) return std::log(chance_of_improvement(estimate, incumbent));
  return -z * z / 2 - std::log(-z * std::sqrt(2 * std::numbers::pi));
}

double log_expected_improvement(const GaussianProcess::Estimate& estimate, double incumbent) {
  const double z = (estimate.mean - incumbent) / estimate.deviation;
  const double log_density = -z * z / 2 - std::log(2 * std::numbers::pi) / 2;
  const double log_unit =
      z > -6 ? std::log(std::exp(log_density) + z * chance_of_improvement(estimate, incumbent))
             : log_density - std::log(z * z + 3);
  return std::log(estimate.deviation) + log_unit;
}

std::vector<Cube::Point> neighbours_of(const Cube::Point& point, const Cube& cube, Random& random) {
  constexpr std::size_t kNeighbours = 16;
  constexpr double kStep = 0.2;
  std::vector<Cube::Point> neighbours(point.empty() ? 0 : kNeighbours, point);
  for (Cube::Point& each : neighbours) {
    const std::size_t moved = random.below(each.size());
    const Axis& axis = cube.axes()[moved];
    const double step = std::max(kStep, axis.is_discrete() ? 1 / axis.levels : 0) * random.normal();
    // A step past an end is reflected.
    each[moved] = axis.ordered ? std::abs(std::remainder(each[moved] + step, 2)) : NAN;
    for (double& coordinate : each) {
      coordinate = std::isnan(coordinate) ? random.unit() : std::min(coordinate, 1 - 0x1p-53);
    }
    cube.canonicalize(each);
  }
  return neighbours;
}

std::vector<Candidate> maximize_acquisition(const Acquisition& worth_of, const Cube& cube,
                                            const TriedPoints& tried,
                                            const std::vector<Cube::Point>& seeds, int rounds,
                                            Random& random) {
  std::vector<Candidate> best;
  if (cube.axes().empty()) return best;
  std::vector<Cube::Point> points(kRandomCandidates, Cube::Point(cube.axes().size()));
  for (Cube::Point& point : points) std::ranges::generate(point, [&] { return random.unit(); });
  for (std::size_t i = 0; i < kSeededCandidates && !seeds.empty(); ++i) {
    const Cube::Point& seed = seeds[random.below(1 + random.below(seeds.size()))];
    points.push_back(mutated(seed, cube, 0.01, 0.4, random));
  }
  for (int round = 0;; ++round) {
    TriedPoints known(cube);
    for (const Candidate& each : best) known.add(each.point);
    std::vector<Cube::Point> fresh;
    for (Cube::Point& point : points) {
      cube.canonicalize(point);
      if (tried.contains(point) || known.contains(point)) continue;
      known.add(point);
      fresh.push_back(std::move(point));
    }
    const std::vector<double> worths = worth_of(fresh);
    for (std::size_t i = 0; i < fresh.size(); ++i) {
      if (!std::isnan(worths[i])) best.push_back({std::move(fresh[i]), worths[i]});
    }
    std::ranges::stable_sort(best, std::greater(), &Candidate::worth);
    best.resize(std::min(best.size(), kSurvivors));
    if (round == rounds || best.empty()) return best;

    const auto any = [&]() -> const Cube::Point& {
      return best[random.below(1 + random.below(best.size()))].point;
    };
    points.clear();
    for (std::size_t i = 0; i < kCandidatesPerRound; ++i) {
      const Cube::Point& parent = any();
      if (i % 4 == 0) {
        const Cube::Point& from = best[random.below(best.size())].point;
        points.push_back(shifted(parent, from, any(), cube, random));
      } else {
        points.push_back(mutated(parent, cube, 0.003, 0.25, random));
      }
    }
  }
}

}  // namespace waypost
