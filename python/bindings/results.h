#pragma once

#include <memory>
#include <string>
#include <vector>

#include "state/experiment_state.h"

namespace waypost::python {

// An experiment's state as Python sees it. It shares ownership of the state, which changes only
// while the SummaryReader that gave it refreshes. Python uses it with the GIL held.
struct Results {
  explicit Results(std::shared_ptr<const ExperimentState> shared_state, bool was_live = false);

  std::shared_ptr<const ExperimentState> state;
  std::vector<std::string> varying_paths;
  bool is_live = false;  // Whether the experiment had a live owner when it was read.
};

}  // namespace waypost::python
