#pragma once

#include "search/sampler.h"

namespace waypost {

// Returns a tree-structured Parzen estimator. It draws candidates near the best trials, and
// proposes the one where the best trials are densest compared with the rest. Running trials count
// among the rest (a "constant liar"), so that trials which start together spread out. Throws
// kInvalid if the space has a grid_search.
// Bergstra et al., "Algorithms for Hyper-Parameter Optimization", NIPS 2011.
std::unique_ptr<Sampler> make_tpe_sampler(const SearcherSettings& settings, const Value& space,
                                          const Random& random);

}  // namespace waypost
