#pragma once

#include <string>
#include <vector>

#include "state/settings.h"

namespace waypost {

// Compares the "inputs" (docs/formats.md) of two runs' settings, and names what differs, as in
// "SCALE (was 1, is now 100)". Settings that have none are compared by their "code" alone.
std::vector<std::string> changed_inputs(const Settings& earlier, const Settings& settings);

}  // namespace waypost
