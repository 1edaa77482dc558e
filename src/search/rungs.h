#pragma once

#include <cmath>
#include <optional>

namespace waypost {

// The times at which AutoSearch judges a trial: max_t, or else 1, times each power of two. They
// depend on no result, so the controller can tell without the sampler whether one is due.
class Rungs {
 public:
  explicit Rungs(std::optional<double> max_t) : unit_(max_t.value_or(1)) {}

  // Returns the last rung that `time` has reached, or 0 if `time` is not positive.
  double reached(double time) const {
    const double ratio = time / unit_;
    return std::isnormal(ratio) && ratio > 0 ? std::ldexp(unit_, std::ilogb(ratio)) : 0;
  }
  bool lies_between(double earlier, double time) const { return reached(time) > reached(earlier); }

 private:
  double unit_;
};

}  // namespace waypost
