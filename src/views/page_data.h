#pragma once

#include "experiment/experiment_directory.h"

namespace waypost {

struct PageData {
  std::string json;  // All that the page draws, less the logs and tracebacks.
  // To find those: {"live", "best", "log_names", "trials"}, with a {"directory", "ranks", "error"}
  // for each trial.
  Value index;
};

PageData read_page_data(const ExperimentDirectory& directory);

}  // namespace waypost
