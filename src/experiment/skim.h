#pragma once

#include "experiment/experiment_directory.h"

namespace waypost {

struct Skimmed {
  std::shared_ptr<const ExperimentState> state;
  bool is_live = false;
};

// Reads an experiment several times faster than ExperimentDirectory::read, by passing over each
// result that only led to the next. Those with a checkpoint or a decision, and each attempt's
// last, are in the histories.
Skimmed skim(const ExperimentDirectory& directory);

}  // namespace waypost
