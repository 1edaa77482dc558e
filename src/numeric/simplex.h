#pragma once

#include <functional>
#include <vector>

namespace waypost {

// A local minimum near `start`, by the method of Nelder and Mead. Its first steps are about 1.
std::vector<double> minimize(const std::function<double(const std::vector<double>&)>& loss,
                             std::vector<double> start);

}  // namespace waypost
