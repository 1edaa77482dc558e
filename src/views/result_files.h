#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "base/threads.h"
#include "experiment/experiment_directory.h"
#include "views/trial_files.h"

namespace waypost {

// Keeps each trial's result files in step with the experiment's state.
//
// It owns the thread that writes the files. The directory, the state, the state's mutex and the
// console must outlive it. Any thread may call it, and each method says whether the caller must
// hold the state's mutex.
class ResultFiles {
 public:
  // The first flush checks the files of the trials that the state already has, and repairs them.
  ResultFiles(const ExperimentDirectory& directory, const ExperimentState& state,
              std::mutex& state_mutex, Console& console);
  ResultFiles(const ResultFiles&) = delete;
  ResultFiles& operator=(const ResultFiles&) = delete;

  void start();
  // Call it right after the fact has been applied, with the state's mutex held.
  void note(const Fact& fact);
  // Writes every change that has been noted. Call it without the state's mutex.
  void flush();
  // Stops the thread, and flushes for the last time. Call it without the state's mutex.
  void finish();

 private:
  struct Writer {
    TrialFiles files;
    std::size_t generations = 0;  // How many the trial had when params.json was written.
  };

  void update(std::size_t index, std::size_t unchanged_rows);
  void visit_rows(const Trial& trial, std::size_t from, std::size_t to,
                  const std::function<void(const ResultRow&)>& visit);

  const ExperimentDirectory& directory_;
  const ExperimentState& state_;
  std::mutex& state_mutex_;
  Console& console_;
  // How many rows are unchanged, for each trial that has changed. The state's mutex guards it.
  std::map<std::size_t, std::size_t> changed_;

  std::mutex writing_mutex_;  // It guards `writers_`, `failed_` and `notice_topics_`.
  std::map<std::size_t, Writer> writers_;
  std::set<std::size_t> failed_;
  std::set<std::string> notice_topics_;  // Each topic gets one notice.

  std::optional<PeriodicThread> thread_;
};

}  // namespace waypost
