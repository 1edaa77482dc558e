#pragma once

#include <functional>
#include <optional>
#include <queue>
#include <vector>

namespace waypost {

// Tracks one fixed, linearly interpolated quantile of a growing set, in O(log n) per value. It owns
// the values, and is not thread-safe.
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
