#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "fs/filesystem.h"
#include "views/result_formats.h"

namespace waypost {

struct ResultRow {
  double time = 0;
  Value result;  // It includes the "config", and has no tags.
};

// Writes one trial's params.json, result.json, progress.csv and TensorBoard events. They are copies
// of what the journal holds, so nothing is synced. A file that the trial wrote is left alone.
//
// The filesystem must outlive it. Only one thread at a time may use it.
class TrialFiles {
 public:
  enum class Activity : std::uint8_t { kRunning, kIdle };
  // Visits the trial's rows in order, beginning with the given index.
  using Rows = std::function<void(std::size_t, const std::function<void(const ResultRow&)>&)>;

  TrialFiles(FileSystem& fs, std::string directory, std::string trial_id)
      : fs_(fs), directory_(std::move(directory)), trial_id_(std::move(trial_id)) {}

  // Writes the last of `configs`. The others are what Waypost may have written there before.
  void write_params(const std::vector<Value>& configs);
  // The first `unchanged_rows` rows are as they were at the last call.
  void write_results(std::size_t unchanged_rows, Activity activity, const Rows& rows);
  // Returns the names of the files that have turned out to be the trial's own since the last call.
  std::vector<std::string> take_conflicts() { return std::exchange(conflicts_, {}); }
  bool is_csv_full() const { return columns_.is_full(); }

 private:
  struct Output {
    std::string name;
    std::uint64_t size = 0;
    bool is_foreign = false;  // The trial writes a file of this name itself.
    bool is_put_off = false;  // It is written once the trial is idle.
  };

  struct Text {
    std::string json;
    std::string csv;
    std::string events;
  };

  void rewrite(const Rows& rows);
  void render(const ResultRow& row, Text& out);
  void install(Output& output, std::string_view contents,
               const std::function<bool(std::string_view)>& is_ours);
  void install_events(std::string_view contents);
  bool append(Output& output, std::string_view bytes);

  FileSystem& fs_;
  std::string directory_;
  std::string trial_id_;
  Output params_{"params.json"};
  std::vector<Value> put_off_configs_;
  Output json_{"result.json"};
  Output csv_{"progress.csv"};
  Output events_;
  CsvColumns columns_;
  std::size_t rows_ = 0;
  std::size_t rows_at_rewrite_ = 0;
  bool lacks_columns_ = false;
  Activity activity_ = Activity::kRunning;
  std::vector<std::string> conflicts_;
};

}  // namespace waypost
