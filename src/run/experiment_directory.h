#pragma once

#include <memory>

#include "control/ledger.h"
#include "journal/journal.h"
#include "run/console.h"

namespace waypost {

// The layout of <storage_path>/<name>. Nothing stored in it depends on where it is.
class ExperimentDirectory {
 public:
  ExperimentDirectory(FileSystem& fs, std::string path) : fs_(fs), path_(std::move(path)) {}

  FileSystem& fs() const { return fs_; }
  const std::string& path() const { return path_; }
  std::string trial_path(const std::string& name) const;
  std::string inbox_path() const;

  // Throws kUnsupported if it is one in a newer format.
  bool holds_experiment() const { return id().has_value(); }
  std::optional<std::string> id() const;
  // Reads it without owning it. Throws if there is none.
  // Without a live owner, no trial in it is running.
  Ledger read(Ledger::Watcher watcher = {}) const;

  // Takes ownership, creating the experiment if need be. Unless `resume` is set, an earlier one is
  // first renamed aside, whole. Throws kBusy if one is live.
  std::unique_ptr<Journal> claim(Clock& clock, const ClaimOptions& options, bool resume,
                                 Console& console) const;

 private:
  std::string journal_path() const;
  bool is_vacant() const;
  std::string move_aside(double time) const;

  FileSystem& fs_;
  std::string path_;
};

}  // namespace waypost
