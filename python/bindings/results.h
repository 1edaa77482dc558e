#pragma once

#include <memory>

#include "state/experiment_state.h"

namespace waypost::python {

// An experiment that no longer changes.
struct Results {
  explicit Results(std::shared_ptr<const ExperimentState> ended, bool was_live = false);

  std::shared_ptr<const ExperimentState> state;
  std::vector<std::string> varying_paths;
  bool is_live = false;  // When it was read.
};

}  // namespace waypost::python
