#pragma once

#include <vector>

#include "base/warning.h"
#include "state/settings.h"

namespace waypost {

// Returns what the settings allow, but were probably not meant to say, such as a direction that is
// opposite to the search's.
std::vector<Warning> settings_warnings(const Settings& settings, const SchedulerTraits& scheduler);

}  // namespace waypost
