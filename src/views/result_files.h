#pragma once

#include <map>

#include "base/threads.h"
#include "experiment/experiment_directory.h"
#include "views/trial_files.h"

namespace waypost {

// Keeps each trial's result files in step with the state, on a thread of its own.
class ResultFiles {
 public:
  // `state_mutex` guards the state. The files of all trials so far are checked and mended.
  ResultFiles(const ExperimentDirectory& directory, const ExperimentState& state,
              std::mutex& state_mutex, Console& console);
  ResultFiles(const ResultFiles&) = delete;
  ResultFiles& operator=(const ResultFiles&) = delete;

  void start();
  // Call right after the fact is applied, under the state's mutex.
  void note(const Fact& fact);
  // Writes all that has been noted. Call these two without the state's mutex.
  void flush();
  void finish();

 private:
  struct Writer {
    TrialFiles files;
    std::size_t generations = 0;  // When its params were written.
  };

  void update(std::size_t index, std::size_t kept);
  void visit_rows(const Trial& trial, std::size_t from, std::size_t to,
                  const std::function<void(const ResultRow&)>& visit);

  const ExperimentDirectory& directory_;
  const ExperimentState& state_;
  std::mutex& state_mutex_;
  Console& console_;
  // Under the state's mutex: for each trial that has changed, how many of its rows have not.
  std::map<std::size_t, std::size_t> changed_;

  std::mutex writing_mutex_;
  std::map<std::size_t, Writer> writers_;
  std::set<std::size_t> failed_;
  std::set<std::string> complaints_;

  std::optional<PeriodicThread> thread_;
};

}  // namespace waypost
