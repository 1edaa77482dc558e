#pragma once

#include <memory>

#include "control/ledger.h"
#include "experiment/console.h"
#include "fs/bucket_files.h"
#include "journal/journal.h"

namespace waypost {

inline constexpr std::string_view kIdentityName = "experiment.json";
inline constexpr std::string_view kTrialsName = "trials";
inline constexpr std::string_view kInboxName = "inbox";

// The layout of <storage_path>/<name>. Nothing stored in it depends on where it is.
class ExperimentDirectory {
 public:
  // With a bucket, `path` is in its cache.
  ExperimentDirectory(FileSystem& fs, std::string path, std::shared_ptr<Bucket> bucket = {});

  FileSystem& fs() const { return fs_; }
  // Where the identity, the journal and the inbox are. They have no copy in a cache.
  FileSystem& records() const { return bucket_ ? *bucket_files_ : fs_; }
  Bucket* bucket() const { return bucket_.get(); }
  const std::string& path() const { return path_; }
  std::string trial_path(const std::string& name) const;
  std::string inbox_path() const;

  // Throws kUnsupported if it is one in a newer format.
  bool holds_experiment() const { return id().has_value(); }
  std::optional<std::string> id() const;
  // Reads it without owning it. Throws if there is none.
  // Without a live owner, no trial in it is running.
  Ledger read(Ledger::Watcher watcher = {}) const;
  // What `read` is made of. True if it has a live owner.
  bool replay(const std::function<void(const Fact&)>& visit, const Shortcut& shortcut = {}) const;

  // Takes ownership, creating the experiment if need be. Unless `resume` is set, an earlier one is
  // first renamed aside, whole. Throws kBusy if one is live.
  std::unique_ptr<Journal> claim(Clock& clock, const ClaimOptions& options, bool resume,
                                 Console& console) const;

 private:
  std::string journal_path() const;
  bool is_vacant() const;
  void adopt_cache() const;
  std::string move_aside(double time) const;

  FileSystem& fs_;
  std::string path_;
  std::shared_ptr<Bucket> bucket_;
  std::unique_ptr<BucketFiles> bucket_files_;
};

}  // namespace waypost
