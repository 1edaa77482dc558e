#pragma once

#include "search/sampler.h"

namespace waypost {

// The tree-structured Parzen estimator: draws candidates near the best trials, and proposes the one
// at which those are densest compared with the rest. Running trials count among the rest.
// Bergstra et al., "Algorithms for Hyper-Parameter Optimization", NIPS 2011.
std::unique_ptr<Sampler> make_tpe_sampler(const SearcherSettings& settings, const Value& space,
                                          const Random& random);

}  // namespace waypost
