#pragma once

#include "analysis/outcomes.h"
#include "analysis/response_models.h"

namespace waypost {

// How much each parameter matters to the value that a metric has at the end of a training.
struct Importances {
  struct Share {
    std::string parameter;
    // Its total effect: how much the value varies if only it is drawn again. The shares sum to 1.
    // Jansen, "Analysis of variance designs for model output", Comput. Phys. Commun. 1999.
    double share = 0;
    double error = 0;  // The share's standard error.
  };

  // Returns why the shares deserve little trust, as a sentence, or an empty string.
  std::string doubt() const;
  // Returns {"shares", "errors", "explained", "trials", "estimated", "doubt", "problem"}. The first
  // two are by parameter, and the last two are null where there is none.
  Value describe() const;

  std::vector<Share> shares;  // The largest first.
  double explained = 0;       // The share of the variance that the model predicts in unseen trials.
  std::size_t trials = 0;
  std::size_t estimated = 0;  // How many of the trials have not run to their end.
  std::string problem;        // Why there are no shares, as a sentence, if there are none.
};

// The state must have every result. It takes under a second for 10,000 trials.
Importances importances(const ExperimentState& state, const Objective& objective);

// The steps of `importances`, for an analysis that goes on from them. It is immutable.
struct MetricAnalysis {
  MetricAnalysis(const ExperimentState& state, const ParameterTable& table,
                 const Objective& objective);

  std::vector<Outcome> outcomes;
  FinalScores finals;
  std::optional<ResponseModels> models;  // It is empty if the importances have a problem.
  Importances importances;
};

std::vector<Importances::Share> total_effects(const ParameterTable& table,
                                              const ResponseModels& models);

}  // namespace waypost
