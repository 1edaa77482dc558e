#pragma once

#include <array>

#include "agent/worker_process.h"
#include "control/messages.h"
#include "experiment/experiment_directory.h"

namespace waypost {

// Appends one rank's output to its log files, and shows whole lines on the console. A TrialGroup
// owns it. The console and the experiment's filesystem must outlive it. It is not thread-safe.
class TrialLog {
 public:
  TrialLog(const ExperimentDirectory& experiment, Console& console, LogOptions options,
           const command::StartTrial& start, std::size_t rank);

  void write(Stream stream, std::string_view bytes);
  // Shows the last lines, if they did not end with a newline.
  void finish();

 private:
  void append_to_file(std::size_t stream, std::string_view bytes);
  void append_within_limit(std::size_t stream, std::string_view bytes);
  void show(std::size_t stream);

  FileSystem& fs_;
  Console& console_;
  LogOptions options_;
  std::string directory_;
  std::string trial_name_;
  std::array<std::unique_ptr<File>, 2> files_;
  std::array<std::string, 2> partial_lines_;
  std::array<bool, 2> is_full_{};
  bool has_warned_ = false;
};

}  // namespace waypost
