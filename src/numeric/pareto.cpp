#include "numeric/pareto.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace waypost {

Standing Standing::of(std::span<const double> outputs, std::size_t objectives) {
  const std::span<const double> scores = outputs.first(objectives);
  if (!std::ranges::all_of(scores, [](double score) { return std::isfinite(score); })) {
    return {std::vector(objectives, -HUGE_VAL), HUGE_VAL};
  }
  Standing standing{{scores.begin(), scores.end()}};
  for (const double margin : outputs.subspan(objectives)) {
    standing.violation += std::isnan(margin) ? HUGE_VAL : std::max(-margin, 0.0);
  }
  return standing;
}

bool Standing::has_scores() const { return !scores.empty() && std::isfinite(scores.front()); }

bool weakly_dominates(const Standing& a, const Standing& b) {
  if (a.is_feasible() != b.is_feasible()) return a.is_feasible();
  return a.violation <= b.violation && std::ranges::equal(a.scores, b.scores, std::greater_equal());
}

std::vector<std::size_t> non_dominated(std::span<const Standing> standings) {
  const bool is_any_feasible = std::ranges::any_of(standings, &Standing::is_feasible);
  std::vector<std::size_t> order(standings.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](std::size_t i) {
    return !standings[i].has_scores() || standings[i].is_feasible() != is_any_feasible;
  });
  // In this order, none is dominated by a later one.
  std::ranges::stable_sort(order, [&](std::size_t i, std::size_t j) {
    const Standing& a = standings[i];
    const Standing& b = standings[j];
    return a.scores != b.scores ? a.scores > b.scores : a.violation < b.violation;
  });
  std::vector<std::size_t> front;
  for (const std::size_t i : order) {
    const auto beats_it = [&](std::size_t j) { return dominates(standings[j], standings[i]); };
    if (std::none_of(front.rbegin(), front.rend(), beats_it)) front.push_back(i);
  }
  return front;
}

}  // namespace waypost
