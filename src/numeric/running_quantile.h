#pragma once

#include <functional>
#include <optional>
#include <queue>
#include <vector>

namespace waypost {

// One fixed quantile of a growing set, linearly interpolated, in O(log n) per value.
class RunningQuantile {
 public:
  explicit RunningQuantile(double fraction) : fraction_(fraction) {}

  void add(double value);
  std::optional<double> value() const;

 private:
  double position() const;

  double fraction_;
  // `lower_` holds the sorted values up to and including index floor(position()).
  std::priority_queue<double> lower_;
  std::priority_queue<double, std::vector<double>, std::greater<>> upper_;
};

}  // namespace waypost
