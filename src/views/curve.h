#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/value.h"
#include "numeric/objective.h"

namespace waypost {

inline constexpr std::size_t kMaxCurvePoints = 2000;

// One metric of one trial or run. It owns its data, and is not thread-safe.
struct Curve {
  struct Point {
    float iteration = 0;
    float seconds = 0;
    float value = 0;
  };

  std::string name;
  bool may_go_back = true;  // The line has a gap wherever the iteration does not rise.
  Value last;               // The latest value, as a cell of the page.
  std::vector<Point> points;
  std::vector<Point> thinned;  // It is empty until it is needed, and after a new point.
  std::size_t thinned_limit = 0;

  void add(double iteration, double seconds, double value);
  const std::vector<Point>& thinned_to(std::size_t limit);
};

// Describes one metric of several trials. `curves` has null for a trial that lacks it. The result
// has its "name", each trial's "last" value, the "counts" of each trial's points, whether any curve
// was "thinned" to the "limit", the curves' "axes" (see curve_axes), and the "points": base64 of a
// float32 iteration, seconds and value for each.
Value describe_curves(std::string_view name, const std::vector<Curve*>& curves, std::size_t limit,
                      std::optional<Mode> mode);

}  // namespace waypost
