#pragma once

#include <array>

#include "base/filesystem.h"
#include "run/console.h"
#include "run/worker_process.h"

namespace waypost {

struct LogOptions {
  std::array<std::string, 2> names = {"stdout", "stderr"};  // By Stream.
  bool create_empty = false;  // Otherwise a file appears with its first output.
};

// Appends a trial's output to its log files, and passes whole lines on to the console.
class TrialLog {
 public:
  TrialLog(FileSystem& fs, Console& console, LogOptions options, std::string directory,
           std::string trial_name);

  void write(Stream stream, std::string_view bytes);
  // Passes on lines that never got their newline.
  void finish();
  std::string error_tail() const { return error_tail_.text(); }

 private:
  void append_to_file(std::size_t stream, std::string_view bytes);
  void show(std::size_t stream);

  FileSystem& fs_;
  Console& console_;
  LogOptions options_;
  std::string directory_;
  std::string trial_name_;
  std::array<std::unique_ptr<File>, 2> files_;
  std::array<std::string, 2> partial_lines_;
  OutputTail error_tail_;
  bool complained_ = false;
};

}  // namespace waypost
