#include "numeric/simplex.h"

#include <algorithm>
#include <cmath>

namespace waypost {
namespace {

using Point = std::vector<double>;
using Loss = std::function<double(const Point&)>;

constexpr std::size_t kStepsPerAxis = 120;
constexpr double kTolerance = 1e-7;
// A simplex can collapse against a crease of the loss, and a restart gets past it.
constexpr int kRounds = 3;

struct Corner {
  double loss;
  Point point;
};

Corner between(const Loss& loss, const Point& from, const Point& to, double share) {
  Point point(from.size());
  for (std::size_t i = 0; i < point.size(); ++i) point[i] = from[i] + share * (to[i] - from[i]);
  const double value = loss(point);
  return {value, std::move(point)};
}

// Takes one step. The corners must be sorted, best first.
void improve(const Loss& loss, std::vector<Corner>& corners) {
  const std::size_t axes = corners.size() - 1;
  Point centre(axes);
  for (std::size_t corner = 0; corner < axes; ++corner) {
    for (std::size_t i = 0; i < axes; ++i) {
      centre[i] += corners[corner].point[i] / static_cast<double>(axes);
    }
  }
  Corner& worst = corners.back();
  Corner mirrored = between(loss, centre, worst.point, -1);
  if (mirrored.loss < corners.front().loss) {
    Corner further = between(loss, centre, worst.point, -2);
    worst = std::move(further.loss < mirrored.loss ? further : mirrored);
  } else if (mirrored.loss < corners[axes - 1].loss) {
    worst = std::move(mirrored);
  } else if (Corner nearer = between(loss, centre, worst.point, 0.5); nearer.loss < worst.loss) {
    worst = std::move(nearer);
  } else {
    for (std::size_t corner = 1; corner <= axes; ++corner) {
      corners[corner] = between(loss, corners.front().point, corners[corner].point, 0.5);
    }
  }
}

}  // namespace

Point minimize(const Loss& loss, Point start) {
  for (int round = 0; round < kRounds && !start.empty(); ++round) {
    std::vector<Corner> corners{{loss(start), start}};
    for (std::size_t axis = 0; axis < start.size(); ++axis) {
      Point point = start;
      point[axis] += 1;
      corners.push_back({loss(point), point});
    }
    for (std::size_t left = kStepsPerAxis * start.size();; --left) {
      std::ranges::stable_sort(corners, {}, &Corner::loss);
      if (left == 0 || corners.back().loss - corners.front().loss < kTolerance) break;
      improve(loss, corners);
    }
    start = corners.front().point;
  }
  return start;
}

}  // namespace waypost
