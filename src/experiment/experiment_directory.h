#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "control/ledger.h"
#include "experiment/console.h"
#include "experiment/layout.h"
#include "fs/bucket_files.h"
#include "journal/journal.h"

namespace waypost {

// What a claim does with an experiment that is there already.
enum class IfExists : std::uint8_t { kResume, kMoveAside };

// An experiment's directory, <storage_path>/<name>, on a disk or in a bucket. Nothing stored in it
// depends on where it is.
//
// It shares ownership of the bucket, and the filesystem must outlive it. A journal that it has
// claimed must not outlive it. Any number of threads may use it at once.
class ExperimentDirectory {
 public:
  // If there is a bucket, `path` lies in the bucket's cache.
  ExperimentDirectory(FileSystem& fs, std::string path, std::shared_ptr<Bucket> bucket = {});

  FileSystem& fs() const { return fs_; }
  // The filesystem of the identity, the journal and the inbox, which have no copy in a cache.
  FileSystem& records() const { return bucket_ ? *bucket_files_ : *local_records_; }
  // Has a disk's records written through another view of it, which must outlive this object.
  void write_records_through(FileSystem& view) { local_records_ = &view; }
  // Returns the same directory, reached through another view of the disk.
  ExperimentDirectory seen_through(FileSystem& view) const { return {view, path_, bucket_}; }
  Bucket* bucket() const { return bucket_.get(); }
  const std::string& path() const { return path_; }
  // Returns the path as the user knows it, which for a bucket is its URL.
  std::string shown_path() const { return bucket_ ? bucket_->url_of(path_) : path_; }
  std::string trial_path(const std::string& name) const;
  std::string journal_path() const;
  std::string inbox_path() const;

  // Returns nothing if there is no experiment. Throws kUnsupported for one in a newer format.
  std::optional<std::string> id() const;
  bool holds_experiment() const { return id().has_value(); }
  void write_identity(const std::string& id, double time) const;

  // If this is set, a reader calls it with damage to the journal, and ends there instead of
  // throwing.
  std::function<void(const Error&)> on_damage;

  // Passes every fact to `visit`, as an ExperimentReader's first refresh does, and returns whether
  // the experiment has a live owner. Throws if there is no experiment.
  bool replay(const std::function<void(const Fact&)>& visit) const;
  // Replays the experiment into a new ledger.
  Ledger read(Ledger::Watcher watcher = {}) const;

  // Takes ownership, and creates the experiment if there is none. Throws kBusy if the experiment
  // has a live owner.
  std::unique_ptr<Journal> claim(Clock& clock, const ClaimOptions& options, IfExists existing,
                                 Console& console) const;
  // Empties a bucket's cache if it holds the files of an earlier experiment of the same name.
  void adopt_cache(const std::string& experiment_id) const;

 private:
  bool is_vacant() const;
  std::string move_aside(double time) const;

  FileSystem& fs_;
  FileSystem* local_records_ = &fs_;
  std::string path_;
  std::shared_ptr<Bucket> bucket_;
  std::unique_ptr<BucketFiles> bucket_files_;
};

}  // namespace waypost
