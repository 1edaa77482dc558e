#pragma once

#include <functional>
#include <vector>

namespace waypost {

// Finds a local minimum near `start` by the method of Nelder and Mead. The first steps have a
// length of about 1.
std::vector<double> minimize(const std::function<double(const std::vector<double>&)>& loss,
                             std::vector<double> start);

}  // namespace waypost
