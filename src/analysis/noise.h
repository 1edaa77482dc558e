#pragma once

#include "analysis/importances.h"

namespace waypost {

// How far a trial's last value would move by chance alone.
struct Noise {
  double deviation = 0;     // In the metric's units. It is 0 if nothing shows any noise.
  std::string_view source;  // What it was measured by, as a phrase.
};

// `best` are some of the analysis's outcomes, with the best first.
Noise noise_of(const ParameterTable& table, const MetricAnalysis& analysis,
               std::span<const Outcome* const> best);

}  // namespace waypost
