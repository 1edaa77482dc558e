#pragma once

#include "experiment/experiment_directory.h"

// The settings are the one part of the journal that nothing else on disk repeats, so a repair needs
// a copy of them.
namespace waypost {

void write_settings_copy(const ExperimentDirectory& directory, const Value& settings);
// Returns null if the copy is absent or damaged.
Value read_settings_copy(const ExperimentDirectory& directory);

}  // namespace waypost
