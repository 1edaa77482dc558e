#pragma once

#include "base/random.h"
#include "numeric/pareto.h"

namespace waypost {

// A random way to turn several objectives into one score, which is highest near one place on the
// front. It goes mostly by the largest weighted gap to the best of each objective, so it also
// reaches the places where a front bends inwards. It is immutable. Knowles, "ParEGO", IEEE
// Transactions on Evolutionary Computation 2006.
class TradeOff {
 public:
  TradeOff(std::span<const Standing> standings, Random& random);

  double score(const Standing& standing) const;

 private:
  std::vector<double> targets_;
  std::vector<double> units_;
};

}  // namespace waypost
