#pragma once

#include <span>
#include <vector>

namespace waypost {

// How a result does by all of a goal's objectives and constraints. It is a plain value.
struct Standing {
  // `outputs` are the signed objectives, and then the margins of the bounds. A result with an
  // objective that is not finite stands below all others.
  static Standing of(std::span<const double> outputs, std::size_t objectives);

  bool is_feasible() const { return violation == 0; }
  bool has_scores() const;
  bool operator==(const Standing&) const = default;

  std::vector<double> scores;  // Larger is better.
  double violation = 0;        // The sum of the shares by which it misses the bounds.
};

// Returns whether `a` is at least as good as `b`. A feasible result beats any that is not. Between
// two others the violation counts as one more objective, since training may yet remove it.
bool weakly_dominates(const Standing& a, const Standing& b);
inline bool dominates(const Standing& a, const Standing& b) {
  return weakly_dominates(a, b) && a != b;
}

// Returns the indexes of those with scores that no other dominates, the best by the first objective
// first. Its time is the number of standings times the size of the answer.
std::vector<std::size_t> non_dominated(std::span<const Standing> standings);

}  // namespace waypost
