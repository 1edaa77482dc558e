#pragma once

#include "base/random.h"
#include "numeric/pareto.h"

namespace waypost {

// A random way to turn several objectives into one score, which is highest near one place on the
// front so far. Places where the front is sparse are the likelier. It is immutable.
// Wierzbicki, "The Use of Reference Objectives in Multiobjective Optimization", 1980.
class TradeOff {
 public:
  TradeOff(std::span<const Standing> standings, Random& random);

  double score(const Standing& standing) const;

 private:
  std::vector<double> target_;
  std::vector<double> units_;  // The front's extent in each objective.
};

}  // namespace waypost
