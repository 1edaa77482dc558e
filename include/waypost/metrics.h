#pragma once

#include <map>
#include <string>

namespace waypost {

using Metrics = std::map<std::string, double>;

}  // namespace waypost
