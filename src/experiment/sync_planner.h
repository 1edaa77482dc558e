#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "experiment/layout.h"
#include "experiment/trial_directories.h"
#include "journal/reader.h"

namespace waypost {

// The steps of one sync, in the order in which they must be taken. If an upload fails, no later
// step may be taken. Remote paths are relative to the remote copy's root.
struct SyncPlan {
  struct Upload {
    std::string local_directory;  // Its contents are to be copied into the remote directory.
    std::string remote_directory;
  };

  std::vector<Upload> uploads;
  std::vector<std::string> deletions;
};

// Works out what a user's Syncer must transfer to bring the remote copy of a local experiment up to
// date. The remote copy can be resumed after every step, because its journal lists only
// checkpoints that are there: files and checkpoints go first, then the journal, then deletions.
// The planner learns of checkpoints from the journal's new facts, and scans only the trials that
// it is asked to, so the cost of a sync does not grow with the number of trials.
//
// The filesystem must outlive the planner. Only one thread at a time may use a planner.
class SyncPlanner {
 public:
  // `remote` is the name of the remote copy, for messages and for the record of what it holds.
  SyncPlanner(FileSystem& fs, std::string root, std::string remote);

  // Before the engine starts, call one of adopt_download and compare_journal.
  // Moves a download of the whole remote copy to the root, unless it holds no experiment.
  void adopt_download(const std::string& download);
  // Takes a download of the remote journal, and throws if a sync would overwrite any of its facts.
  void compare_journal(const std::string& download, bool resume);

  // Plans the upload of the new checkpoints and facts, of the experiment's own files, and of the
  // files of the trials with these directory names. It adds whatever earlier plans left undone.
  // The uploads are hard links in an outbox, so the search may go on while they are sent. The
  // engine must not append to the journal during this call.
  SyncPlan plan(const std::vector<std::string>& trials);
  // Plans a sync that looks at every trial and checkpoint.
  SyncPlan plan_all();

  // Records that the next upload of the latest plan has succeeded.
  void confirm_upload();
  void confirm_deletion(const std::string& remote_directory);
  // Frees the disk space that the latest plan's uploads may hold.
  void clear_outbox();
  // The directory names of the trials whose changes a plan has yet to deliver.
  const std::set<std::string>& unsent_trials() const { return unsent_trials_; }

 private:
  enum class RemoteCheckpoint : std::uint8_t { kPartial, kWhole };
  struct FileVersion {
    std::uint64_t size = 0;
    std::int64_t mtime_ns = 0;

    bool operator==(const FileVersion&) const = default;
  };
  // What one upload delivers: either a segment, or files and checkpoints.
  struct Batch {
    std::map<std::string, FileVersion> files;
    std::vector<std::string> checkpoints;
    std::string segment;
    std::uint64_t segment_bytes = 0;
  };

  void follow_journal();
  void note_fact(const Fact& fact);
  void find_deletions();
  FileScan scan_own_files() const;
  void add_changes(const FileScan& scan, Batch& batch);
  void stage_files(SyncPlan& plan);
  void stage_segments(SyncPlan& plan);
  void stage_tree(const std::string& from, const std::string& to);
  void load_record();
  void record(const std::vector<std::string>& checkpoints);
  bool is_checkpoint(const std::string& relative) const;
  std::string local_path(std::string_view relative) const;
  std::string relative_path(const std::string& path) const;

  FileSystem& fs_;
  const std::string root_;
  const std::string remote_;

  // What the remote copy holds, by path from the root. Segments go by their file names.
  std::map<std::string, FileVersion> remote_files_;
  std::map<std::string, RemoteCheckpoint> remote_checkpoints_;
  std::map<std::string, std::uint64_t> remote_segments_;
  std::string last_sent_segment_;  // The segments before it are whole there, and cannot change.
  bool is_record_current_ = false;

  // What the journal says.
  JournalReader journal_;
  TrialDirectories trials_;
  std::map<std::pair<std::size_t, std::size_t>, std::string> committed_;  // By trial and id.

  // What remains to be done.
  std::set<std::string> unsent_trials_;
  std::set<std::string> unsent_checkpoints_;
  std::set<std::string> dropped_checkpoints_;  // The engine is about to delete these.
  std::set<std::string> deletions_;
  bool checks_all_checkpoints_ = true;  // The first plan deletes what an earlier run left behind.
  std::deque<Batch> batches_;           // The latest plan's uploads that are not confirmed yet.
};

}  // namespace waypost
