#pragma once

#include <deque>

#include "numeric/pareto.h"

namespace waypost {

// The results at one of ASHA's rungs, if no single score ranks them. Of two results, the one that
// fewer others dominate ranks higher. Only the latest results count, which bounds a report's cost.
// Its scheduler owns it. It is not thread-safe.
// Fonseca and Fleming, "Genetic Algorithms for Multiobjective Optimization", ICGA 1993.
class DominanceRung {
 public:
  // Returns whether at most this share of the results would rank higher. That is always so for one
  // that none dominates.
  bool is_in_top(const Standing& standing, double share) const;
  void add(Standing standing);

 private:
  static constexpr std::size_t kWindow = 1024;

  struct Entry {
    Standing standing;
    std::size_t dominators = 0;
  };

  std::size_t dominators_of(const Standing& standing) const;

  std::deque<Entry> entries_;
};

}  // namespace waypost
