#pragma once

#include "search/sampler.h"

namespace waypost {

// Returns a sampler that proposes the config with the highest expected improvement under a Gaussian
// process. It scores a trial by its last value. Throws kInvalid if the space has a grid_search.
// Jones et al., "Efficient Global Optimization of Expensive Black-Box Functions", 1998.
std::unique_ptr<Sampler> make_gp_sampler(const SearcherSettings& settings, const Value& space,
                                         const Random& random);

// Returns AutoSearch: the same, except that it scores a trial by its best value, models that at
// each rung, and stops a trial whose training promises less than a new trial's would.
std::unique_ptr<Sampler> make_auto_sampler(const SearcherSettings& settings, const Value& space,
                                           const Random& random);

}  // namespace waypost
