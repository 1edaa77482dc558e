#include "experiment/sync_planner.h"

#include <system_error>

#include "base/fail.h"
#include "base/json.h"
#include "experiment/report_scanner.h"
#include "fs/files.h"
#include "store/layout.h"
#include "store/manifest.h"

namespace waypost {
namespace {

constexpr std::string_view kOutboxPath = ".waypost-sync/outbox";
// The record lets a run after a kill delete what the killed run left, and send nothing twice. Each
// line is {remote: {checkpoint: state}} and overrides the lines before it. The state is true for a
// whole checkpoint, false for one whose upload has begun, and null for a deleted one.
constexpr std::string_view kCheckpointRecordPath = ".waypost-sync/checkpoints.json";

// Unlike make_directories, it syncs nothing, since no later run needs the outbox.
void make_scratch_directories(FileSystem& fs, const std::string& path) {
  if (is_directory(fs, path)) return;
  make_scratch_directories(fs, parent_path(path));
  fs.make_directory(path);
}

// Returns the directory name of the trial that a path from the root lies in, if there is one.
std::optional<std::string> trial_above(std::string_view relative) {
  const std::vector<std::string_view> parts = split(relative, '/');
  if (parts.size() < 3 || parts[0] != kTrialsName) return std::nullopt;
  return std::string(parts[1]);
}

}  // namespace

SyncPlanner::SyncPlanner(FileSystem& fs, std::string root, std::string remote)
    : fs_(fs),
      root_(std::move(root)),
      remote_(std::move(remote)),
      journal_(fs, local_path(kJournalName)) {}

void SyncPlanner::adopt_download(const std::string& download) {
  const std::vector<std::string> segments = list_segments(fs_, join_path(download, kJournalName));
  if (segments.empty()) return;
  if (const std::optional<Error> error = error_of([&] { fs_.replace(download, root_); })) {
    refuse("{} cannot be downloaded to {}: {}. Move that aside, or choose another storage_path.",
           remote_, root_, std::generic_category().message(error->system_code()));
  }
  for (const std::string& name : segments) {
    remote_segments_[name] =
        open_existing(fs_, join_path(local_path(kJournalName), name))->info().size;
  }
  Batch downloaded;
  add_changes(scan_own_files(), downloaded);
  add_changes(scan_files(fs_, root_, local_path(kTrialsName)), downloaded);
  remote_files_ = std::move(downloaded.files);
  for (const std::string& checkpoint : std::exchange(unsent_checkpoints_, {})) {
    if (is_checkpoint(checkpoint)) remote_checkpoints_[checkpoint] = RemoteCheckpoint::kWhole;
  }
  record({});
}

void SyncPlanner::compare_journal(const std::string& download, bool resume) {
  const std::vector<std::string> segments = list_segments(fs_, download);
  if (segments.empty()) return;
  if (!resume) {
    refuse("{} holds an experiment already. Pass resume=True, choose another name, or delete it.",
           remote_);
  }
  for (const std::string& name : segments) {
    const std::string sent = read_file(fs_, join_path(download, name), UINT64_MAX).value_or("");
    const auto local = read_file(fs_, join_path(local_path(kJournalName), name), UINT64_MAX);
    if (!local || !local->starts_with(sent)) {
      refuse(
          "{} has progress that {} lacks. To continue from the upload, move the local directory "
          "aside and run with resume=True. To continue from the local one, delete the upload.",
          remote_, root_);
    }
    remote_segments_[name] = sent.size();
  }
  load_record();
}

SyncPlan SyncPlanner::plan(const std::vector<std::string>& trials) {
  unsent_trials_.insert(trials.begin(), trials.end());
  batches_.clear();
  clear_outbox();
  follow_journal();
  find_deletions();
  SyncPlan steps{.deletions = {deletions_.begin(), deletions_.end()}};
  stage_files(steps);
  stage_segments(steps);
  return steps;
}

SyncPlan SyncPlanner::plan_all() {
  checks_all_checkpoints_ = true;
  return plan(fs_.list(local_path(kTrialsName)));
}

void SyncPlanner::confirm_upload() {
  if (batches_.empty()) refuse("The sync plan has no upload left to confirm.");
  const Batch batch = std::move(batches_.front());
  batches_.pop_front();
  if (batches_.empty()) unsent_trials_.clear();
  if (!batch.segment.empty()) {
    remote_segments_[batch.segment] = batch.segment_bytes;
    last_sent_segment_ = batch.segment;
  }
  for (const auto& [path, version] : batch.files) remote_files_[path] = version;
  for (const std::string& checkpoint : batch.checkpoints) {
    remote_checkpoints_[checkpoint] = RemoteCheckpoint::kWhole;
    unsent_checkpoints_.erase(checkpoint);
  }
  if (!batch.checkpoints.empty()) record(batch.checkpoints);
}

void SyncPlanner::confirm_deletion(const std::string& remote_directory) {
  deletions_.erase(remote_directory);
  remote_checkpoints_.erase(remote_directory);
  record({remote_directory});
}

void SyncPlanner::clear_outbox() { remove_tree(fs_, local_path(kOutboxPath)); }

void SyncPlanner::follow_journal() {
  ReportScanner scanner;
  const bool is_continued = journal_.read_new([&](const JournalRecord& record) {
    if (scanner.scan(record)) return true;
    decode_facts(record.parse(), [this](const Fact& fact) { note_fact(fact); });
    return true;
  });
  if (!is_continued) {
    fail(ErrorKind::kStorage, "Another process has taken over or replaced {}.", root_);
  }
}

void SyncPlanner::note_fact(const Fact& fact) {
  trials_.apply(fact);
  if (const auto* committed = std::get_if<fact::Committed>(&fact)) {
    const std::string path =
        text("{}/{}/{}", kTrialsName, trials_.name(committed->trial), committed->name);
    committed_[{committed->trial, committed->checkpoint}] = path;
    unsent_checkpoints_.insert(path);
  } else if (const auto* dropped = std::get_if<fact::Dropped>(&fact)) {
    if (const auto node = committed_.extract({dropped->trial, dropped->checkpoint})) {
      dropped_checkpoints_.insert(node.mapped());
    }
  }
}

// The remote copy loses a checkpoint only after the local experiment has, which a reader's lease
// may delay and which waits for `gc` if the checkpoint is damaged.
void SyncPlanner::find_deletions() {
  if (checks_all_checkpoints_) {
    for (const auto& [path, state] : remote_checkpoints_) {
      if (!is_checkpoint(path)) deletions_.insert(path);
    }
    checks_all_checkpoints_ = false;
  }
  std::erase_if(dropped_checkpoints_, [this](const std::string& path) {
    if (is_checkpoint(path)) return false;
    if (remote_checkpoints_.contains(path)) deletions_.insert(path);
    return true;
  });
}

// A bucket gets the identity directly from the engine, but a Syncer has to carry it.
FileScan SyncPlanner::scan_own_files() const {
  FileScan scan = scan_experiment_files(fs_, root_);
  const std::string identity = local_path(kIdentityName);
  if (const auto info = fs_.stat(identity, Links::kKeep)) scan.loose_files[identity] = *info;
  return scan;
}

// Adds the scan's changed files to `batch`, and its checkpoints to those that may need sending.
void SyncPlanner::add_changes(const FileScan& scan, Batch& batch) {
  for (const auto& [path, info] : scan.loose_files) {
    std::string relative = relative_path(path);
    const FileVersion version{info.size, info.mtime_ns};
    const auto sent = remote_files_.find(relative);
    if (sent == remote_files_.end() || sent->second != version) {
      batch.files[std::move(relative)] = version;
    }
  }
  for (const std::string& path : scan.checkpoint_directories) {
    unsent_checkpoints_.insert(relative_path(path));
  }
}

void SyncPlanner::stage_files(SyncPlan& plan) {
  Batch batch;
  add_changes(scan_own_files(), batch);
  for (const std::string& trial : unsent_trials_) {
    add_changes(scan_files(fs_, root_, join_path(local_path(kTrialsName), trial)), batch);
  }
  std::erase_if(unsent_checkpoints_, [this](const std::string& path) {
    const auto sent = remote_checkpoints_.find(path);
    const bool is_sent =
        sent != remote_checkpoints_.end() && sent->second == RemoteCheckpoint::kWhole;
    return is_sent || !is_checkpoint(path);
  });
  batch.checkpoints.assign(unsent_checkpoints_.begin(), unsent_checkpoints_.end());

  std::vector<std::string> paths = batch.checkpoints;
  for (const auto& [path, version] : batch.files) paths.push_back(path);
  unsent_trials_.clear();
  for (const std::string& path : paths) {
    if (const std::optional<std::string> trial = trial_above(path)) unsent_trials_.insert(*trial);
  }
  if (paths.empty()) return;

  const std::string outbox = join_path(local_path(kOutboxPath), "files");
  for (const std::string& path : paths) {
    make_scratch_directories(fs_, parent_path(join_path(outbox, path)));
    stage_tree(local_path(path), join_path(outbox, path));
  }
  for (const std::string& checkpoint : batch.checkpoints) {
    remote_checkpoints_[checkpoint] = RemoteCheckpoint::kPartial;
  }
  if (!batch.checkpoints.empty()) record(batch.checkpoints);
  plan.uploads.push_back({outbox, ""});
  batches_.push_back(std::move(batch));
}

// Each segment is an upload of its own, since a later one is unreadable without the whole of every
// earlier one. It is copied rather than linked, so that it does not grow while it is sent.
void SyncPlanner::stage_segments(SyncPlan& plan) {
  for (const std::string& name : list_segments(fs_, local_path(kJournalName))) {
    if (name < last_sent_segment_) continue;
    const std::string source = join_path(local_path(kJournalName), name);
    const FileInfo info = open_existing(fs_, source)->info();
    const auto sent = remote_segments_.find(name);
    if (sent != remote_segments_.end() && sent->second == info.size) continue;
    const std::string outbox = join_path(local_path(kOutboxPath), name);
    make_scratch_directories(fs_, outbox);
    fs_.copy_file(source, join_path(outbox, name), info.mode);
    plan.uploads.push_back({outbox, std::string(kJournalName)});
    batches_.push_back({.segment = name, .segment_bytes = info.size});
  }
}

// Gives a file or a tree a second name. Links, and what is deleted meanwhile, are left out.
void SyncPlanner::stage_tree(const std::string& from, const std::string& to) {
  const std::optional<FileInfo> info = fs_.stat(from, Links::kKeep);
  if (!info) return;
  if (info->kind == FileKind::kDirectory) {
    fs_.make_directory(to);
    for (const std::string& name : fs_.list(from)) {
      stage_tree(join_path(from, name), join_path(to, name));
    }
  } else if (info->kind == FileKind::kFile && !fs_.link(from, to)) {
    const std::optional<Error> error = error_of([&] { fs_.copy_file(from, to, info->mode); });
    if (error && exists(fs_, from)) throw Error(*error);
  }
}

void SyncPlanner::load_record() {
  const std::string lines =
      read_file(fs_, local_path(kCheckpointRecordPath), UINT64_MAX).value_or("");
  for (const std::string_view line : split(lines, '\n')) {
    // A kill may have torn a line. Losing it only costs sending those checkpoints again.
    error_of([&] {
      const Value entry = parse_json(line);
      for (const auto& [path, state] : entry.at(remote_).map()) {
        if (state.is_null()) {
          remote_checkpoints_.erase(path);
        } else if (is_contained_path(path)) {
          remote_checkpoints_[path] =
              state.is_true() ? RemoteCheckpoint::kWhole : RemoteCheckpoint::kPartial;
        }
      }
    });
  }
}

// Appends the state of these checkpoints to the record. A run's first call replaces the record,
// and includes every checkpoint.
void SyncPlanner::record(const std::vector<std::string>& checkpoints) {
  const bool appends = std::exchange(is_record_current_, false);
  Value::Map states;
  if (appends) {
    for (const std::string& checkpoint : checkpoints) {
      const auto found = remote_checkpoints_.find(checkpoint);
      const bool is_deleted = found == remote_checkpoints_.end();
      states.emplace_back(checkpoint,
                          is_deleted ? Value() : Value(found->second == RemoteCheckpoint::kWhole));
    }
  } else {
    for (const auto& [checkpoint, state] : remote_checkpoints_) {
      states.emplace_back(checkpoint, state == RemoteCheckpoint::kWhole);
    }
  }
  const std::string line = to_json(Value::Map{{remote_, std::move(states)}}) + "\n";
  const std::string path = local_path(kCheckpointRecordPath);
  make_scratch_directories(fs_, parent_path(path));
  if (appends) {
    fs_.open_to_append(path)->append(line);
  } else {
    replace_file(fs_, path, line, Durability::kSynced);
  }
  is_record_current_ = true;
}

bool SyncPlanner::is_checkpoint(const std::string& relative) const {
  return exists(fs_, join_path(local_path(relative), kManifestName));
}

std::string SyncPlanner::local_path(std::string_view relative) const {
  return join_path(root_, relative);
}

std::string SyncPlanner::relative_path(const std::string& path) const {
  return path.substr(root_.size() + 1);
}

}  // namespace waypost
