#pragma once

#include <functional>

#include "numeric/objective.h"
#include "numeric/pareto.h"

namespace waypost {

// Bounds on a reported metric. A value on a bound meets it, and one that is not finite does not.
struct Constraint {
  bool allows(double value) const {
    return std::isfinite(value) && value >= low.value_or(value) && value <= high.value_or(value);
  }
  // Returns it as in "latency <= 0.005".
  std::string describe() const;

  std::string metric;
  std::optional<double> low;
  std::optional<double> high;
};

// What a search seeks: its objectives, within its constraints. It is a plain value.
struct Goal {
  static constexpr std::size_t kMaxObjectives = 8;
  static constexpr std::size_t kMaxConstraints = 32;

  // Gives a metric's value, or nothing if it was not reported.
  using Lookup = std::function<std::optional<double>(const std::string& metric)>;
  // What a constraint counts as while its metric has not been reported.
  enum class Unreported : std::uint8_t { kBroken, kMet };

  // `metric` and `mode` are each a name or a list, and there is no objective if either is null.
  // `constraints` is null, or a list of [metric, low, high]. Throws kInvalid for a bad one.
  static Goal parse(const Value& metric, const Value& mode, const Value& constraints);

  bool has_several_objectives() const { return objectives.size() > 1; }
  // Returns whether one score ranks the results.
  bool is_plain() const { return !has_several_objectives() && constraints.empty(); }
  // Returns the objectives' metrics, and then the constraints'.
  std::vector<std::string> metrics() const;

  // A goal's outputs are what a sampler models. First come the objectives, negated where they are
  // minimised. Then comes each bound's margin: the share of the bound by which the value is within.
  std::size_t output_count() const;
  std::vector<std::optional<double>> outputs(const Lookup& of_objective,
                                             const Lookup& of_constraint) const;
  Standing standing(const Lookup& of_objective, const Lookup& of_constraint,
                    Unreported unreported) const;

  std::vector<Objective> objectives;
  std::vector<Constraint> constraints;
};

}  // namespace waypost
