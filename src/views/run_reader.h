#pragma once

#include "manager/store_scan.h"
#include "os/process_identity.h"
#include "views/run_metrics.h"

namespace waypost {

// Follows a manager's directory for the command and the page. It writes nothing and needs no
// ownership, and a refresh reads only the new records. The other methods describe the directory as
// of the last refresh, which must have succeeded.
//
// The filesystem and the clock must outlive it. Only one thread at a time may use it.
class RunReader {
 public:
  // How much of the history is read. What is left out is described as if it did not exist.
  enum class Depth : std::uint8_t { kCheckpoints, kAttempts, kReports };

  RunReader(FileSystem& records, Clock& clock, std::string root);

  void refresh(Depth depth);

  // Returns {"live", "state", "detail", "step", "planned_steps", "steps_per_second",
  // "seconds_left", "unsaved_steps", "seconds", "reports", "reported_at", "metric", "mode",
  // "across", "latest", "attempts", "settings", "damage", "journal_is_sound"}. docs/command.md
  // lists the states.
  Value summary() const;
  // Returns describe_entry_disposals. `settings` replace the stored ones, unless they are null.
  Value storage(const Value& settings) const;
  // Returns RunMetrics::rows for at most `count` reports.
  Value rows(std::size_t first, std::size_t count) const;
  // Returns the JSON of the summary with the keys of `storage`, and the "curves".
  std::string page_json();

 private:
  struct Moment {
    std::size_t step = 0;
    double time = 0;
  };

  std::span<const History::Report> reports() const;
  void read_history(Depth depth);
  void report_checkpoints();
  bool is_owners(const History::Attempt& attempt) const;
  std::string_view state_of(const History::Attempt& attempt) const;
  std::optional<std::size_t> step() const;
  std::optional<double> steps_per_second() const;
  Value describe_attempts() const;

  FileSystem& records_;
  Clock& clock_;
  std::string root_;
  StoreScanner scanner_;
  Depth depth_ = Depth::kCheckpoints;
  std::optional<HistoryReader> history_reader_;  // It is empty at the depth kCheckpoints.

  const History no_history_;
  const History* history_ = &no_history_;
  std::optional<ProcessIdentity> owner_;
  Value settings_;
  std::vector<CatalogEntry> entries_;
  std::vector<CatalogEntry> damaged_;
  std::vector<std::string> problems_;
  bool journal_is_sound_ = true;
  // Without any report, the checkpoints' metrics stand in. If a checkpoint has no step, their
  // numbers stand in for the steps.
  std::vector<History::Report> checkpoint_reports_;
  bool has_steps_ = true;
  RunMetrics metrics_;
};

}  // namespace waypost
