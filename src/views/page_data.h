#pragma once

#include <memory>
#include <optional>
#include <string>

#include "experiment/experiment_reader.h"

namespace waypost {

struct PageData {
  std::string json;  // Everything that the page draws, except for logs and tracebacks.
  // What is needed to find the logs and tracebacks: {"live", "best", "log_names", "trials"}, with
  // a {"directory", "ranks", "error"} for each trial.
  Value index;
};

// Follows an experiment for its web page. A refresh reads only the new facts. If there are any, it
// then writes out the page's data, which takes time for each trial and checkpoint but none for the
// results that earlier refreshes have seen.
//
// The directory must outlive the reader. Only one thread at a time may use a reader.
class PageReader {
 public:
  explicit PageReader(const ExperimentDirectory& directory);
  ~PageReader();
  PageReader(const PageReader&) = delete;
  PageReader& operator=(const PageReader&) = delete;

  // Returns nothing if the data is still what the last call returned.
  std::optional<PageData> refresh();
  // Returns chart_importances for each objective, as of the last refresh. One must have
  // succeeded. They are not in the data, because they take too long to compute at each refresh.
  Value importances() const;

 private:
  class Model;

  std::unique_ptr<Model> model_;
  ExperimentReader reader_;
  std::uint64_t returned_revision_ = 0;
};

}  // namespace waypost
