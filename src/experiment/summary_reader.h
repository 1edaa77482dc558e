#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "experiment/experiment_reader.h"
#include "experiment/report_scanner.h"
#include "state/experiment_state.h"

namespace waypost {

struct ExperimentSummary {
  std::shared_ptr<const ExperimentState> state;
  bool is_live = false;
};

// Follows an experiment many times faster than a whole replay, by skipping the results that only
// lead to later ones. A trial's history keeps each result that has a checkpoint or a decision, the
// last result of each attempt, and the last value of each metric. Skipped results leave rows that
// have counters but no metrics.
//
// The directory must outlive the reader. Only one thread at a time may use a reader, and no thread
// may look at a state that it has returned while it refreshes.
class SummaryReader {
 public:
  explicit SummaryReader(const ExperimentDirectory& directory);
  SummaryReader(const SummaryReader&) = delete;
  SummaryReader& operator=(const SummaryReader&) = delete;

  // Reads what is new. It updates the state that the last call returned, unless it starts over.
  ExperimentSummary refresh();

 private:
  // The latest report of a run that has one set of metrics.
  struct KeptReport {
    std::uint64_t metric_names = 0;
    std::size_t place = 0;  // Its index in the run.
    std::string json;
  };
  // Consecutive plain reports of one trial. They wait until another fact concerns the trial.
  struct Run {
    std::size_t start_iteration = 0;
    std::vector<double> seconds;
    std::vector<KeptReport> kept;
  };

  bool defer(const JournalRecord& record);
  void apply(const Fact& fact);
  void apply_run(std::size_t trial);
  void apply_all_runs();

  std::shared_ptr<ExperimentState> state_;
  std::map<std::size_t, Run> runs_;  // By trial.
  ReportScanner scanner_;
  ExperimentReader reader_;
};

// Reads an experiment once, as a SummaryReader does.
ExperimentSummary read_summary(const ExperimentDirectory& directory);

}  // namespace waypost
