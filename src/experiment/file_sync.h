#pragma once

#include <map>
#include <set>
#include <string>

#include "experiment/experiment_directory.h"
#include "experiment/layout.h"

namespace waypost {

// Copies an experiment's loose files (see layout.h) between a bucket and its cache.
//
// The directory and the console must outlive it. Only one thread at a time may use it.
class FileSync {
 public:
  FileSync(const ExperimentDirectory& directory, Console& console)
      : directory_(directory), console_(console) {}

  // Downloads the files under `directory` that the cache lacks or has in an older version. Returns
  // the checkpoint directories that the bucket has there.
  std::set<std::string> pull(const std::string& directory);
  // Uploads the files under `directory` that have changed. A failure only leads to a notice.
  void push(const std::string& directory);
  // Uploads the changed files outside the trials' directories. An outage throws.
  void push_experiment_files();
  // Deletes from the cache each file that has not changed since it was last copied.
  void drop_local_copies();

  // The record is a file in the cache that says what has been copied. With it, the next run on this
  // cache need not download what this run uploaded.
  void load_record();
  void store_record() const;
  // Asks the bucket for the versions of the uploaded files, for the record.
  void note_versions();

 private:
  // A file as it was when its two copies were last the same.
  struct Synced {
    std::uint64_t size = 0;
    std::int64_t mtime_ns = 0;  // In the cache.
    std::string version;        // In the bucket. It is empty if it is not known.

    bool matches(const FileInfo& local) const {
      return local.size == size && local.mtime_ns == mtime_ns;
    }
  };
  using Files = std::map<std::string, FileInfo>;

  bool is_outdated(const std::string& path, const Bucket::Entry& object) const;
  void upload_changed(const Files& files);
  void delete_replaced(const std::string& directory, const Files& files);

  const ExperimentDirectory& directory_;
  Console& console_;
  std::map<std::string, Synced> synced_;
  std::set<std::string> failed_uploads_;  // The user has had a notice about each.
};

}  // namespace waypost
