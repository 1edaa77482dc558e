#pragma once

#include "analysis/importances.h"

// The findings about single parameters that advice is made of.
namespace waypost {

struct Advice {
  std::string_view kind;  // One word, which docs/explaining.md lists.
  std::optional<std::string> parameter;
  std::string message;
};

// An objective's analysis, with what advice needs beyond the importances. What it is built from
// must outlive it. It is immutable.
struct GoodTrials {
  // The analysis must have models.
  GoodTrials(const ExperimentState& state, const MetricAnalysis& whole);

  const MetricAnalysis& analysis;
  // A few poor trials can hold most of the variance, and hide what matters among the good ones.
  // These are models of values in which those are squeezed.
  ResponseModels models;
  // The feasible trials that ran to their end with a finite value, the best first.
  std::vector<const Outcome*> best;
};

// Names the parameters whose best values lie at an end of their range.
std::vector<Advice> find_edges(const ExperimentState& state, const ParameterTable& table,
                               const GoodTrials& good);

// Names the values of one parameter with which trials tend to fail or end in NaN, if there are
// such.
std::optional<Advice> find_cause_of_failures(const ExperimentState& state,
                                             const ParameterTable& table,
                                             const std::vector<Objective>& objectives);

// The parameters that were tried often and have shown no effect on any metric so far. The table
// must outlive it. It is not thread-safe.
class IdleParameters {
 public:
  IdleParameters(const ExperimentState& state, const ParameterTable& table);

  void rule_out(const std::string& parameter) { idle_.erase(parameter); }
  void rule_out_effects(const MetricAnalysis& analysis);
  void rule_out_effects(const GoodTrials& good);
  std::vector<Advice> advice() const;

 private:
  void rule_out(const std::vector<Importances::Share>& shares);
  bool moves_the_best(std::size_t axis, const GoodTrials& good) const;

  const ParameterTable& table_;
  std::set<std::string> idle_;
  bool has_effects_ = false;
};

}  // namespace waypost
