#pragma once

#include <map>
#include <set>

#include "experiment/experiment_directory.h"

namespace waypost {

// "trials/<name>/checkpoint_000007", if the path from the experiment's root is inside one.
std::optional<std::string> checkpoint_above(const std::string& relative);

// Carries between a bucket and its cache the files that are neither the journal's nor a
// checkpoint's, such as logs. For one thread at a time.
class FileSync {
 public:
  FileSync(const ExperimentDirectory& directory, Console& console)
      : directory_(directory), console_(console) {}

  // Gives the checkpoint directories that the bucket has under it.
  std::set<std::string> pull(const std::string& directory);
  // Sends what has changed. A failure only gets a notice.
  void push(const std::string& directory);
  // Of the files that the bucket has as they are.
  void drop_local_copies();

  // With these three, the next run on this cache need not download what this one sent.
  void load_record();
  void note_versions();
  void store_record() const;

 private:
  // A file as it was here, and there, when the two were last the same.
  struct Synced {
    std::uint64_t size = 0;
    std::int64_t mtime_ns = 0;
    std::string version;

    bool describes(const FileInfo& own) const {
      return own.size == size && own.mtime_ns == mtime_ns;
    }
  };

  bool is_outdated(const std::string& path, const Bucket::Entry& object) const;
  void send_changes(const std::string& directory);

  const ExperimentDirectory& directory_;
  Console& console_;
  std::map<std::string, Synced> synced_;
  std::set<std::string> unsendable_;  // The user has been told of these.
};

}  // namespace waypost
