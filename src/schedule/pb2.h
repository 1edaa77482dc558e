#pragma once

#include <deque>

#include "schedule/population.h"

namespace waypost {

// Population-based bandits. Its explore step fits a Gaussian process to the gains in score over
// past intervals, and chooses the values with the highest upper confidence bound.
// Parker-Holder et al., "Provably Efficient Online Hyperparameter Optimization with
// Population-Based Bandits", NeurIPS 2020.
class Pb2 final : public Population {
 public:
  Pb2(const Value& description, Objective objective, const Random& random);

  Value explore(std::size_t trial, const Value& config, Random& random,
                Value::List& redraw) const override;

 private:
  struct Bound {
    std::vector<std::string> path;
    double lower = 0;
    double upper = 0;
  };
  struct Interval {
    RankedResult start;
    std::vector<double> values;  // The config's values, scaled from their bounds to [0, 1].
    double gain = 0;             // The rise in score per unit of time.
  };

  void read_bounds(const Value& bounds, std::vector<std::string> path);
  void on_interval(const RankedResult& from, const RankedResult& to, const Value& config) override;
  std::optional<std::vector<double>> scaled_values(const Value& config) const;
  std::vector<double> choose_values(std::size_t trial, Random& random) const;

  double perturbation_interval_;
  std::vector<Bound> bounds_;
  std::deque<Interval> intervals_;
};

}  // namespace waypost
