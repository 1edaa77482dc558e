#include "store/store.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/random.h"
#include "fs/durable_rename.h"
#include "fs/files.h"
#include "fs/nfs.h"
#include "store/assembly.h"
#include "store/leases.h"
#include "store/pieces.h"
#include "store/restore.h"
#include "store/upload.h"

namespace waypost {
namespace {

// A checkpoint that is being deleted is named for the directory it came from.
constexpr std::string_view kTrashMark = ".trash";
constexpr char kSlashInTrash = ',';

}  // namespace

Footprint footprint_of(FileSystem& fs, const std::string& directory, const Manifest& manifest) {
  const std::optional<FileInfo> info = fs.stat(join_path(directory, kManifestName), Links::kKeep);
  return manifest.footprint(info ? info->size : 0);
}

std::string Store::hand_over(const PendingCheckpoint& pending) {
  const std::string staged = pending.staged_directory.empty() ? make_staging_directory(fs_, root_)
                                                              : pending.staged_directory;
  const std::optional<Error> error = error_of([&] {
    write_manifest(fs_, staged, assemble_checkpoint(fs_, pending, staged, shared_))->sync();
    if (mirror_) mirror_->upload(staged, [] {});
  });
  shared_.forget(staged);
  if (mirror_) mirror_->forget(staged);
  if (error || mirror_) discard({.staged_directory = staged});
  if (error) throw Error(*error);
  return base_name(staged);
}

Commit Store::commit(const PendingCheckpoint& pending, const std::string& parent, std::size_t id,
                     Value about) {
  const std::string staged = pending.staged_directory.empty() ? make_staging_directory(fs_, root_)
                                                              : pending.staged_directory;
  Commit commit;
  std::unique_ptr<Upload> ahead;
  try {
    ahead = upload_ahead(pending, join_path(parent, checkpoint_name(id)));
    Manifest manifest = assemble_checkpoint(fs_, pending, staged, shared_);
    if (manifest.state) require_all_slices(manifest.state->structure);
    manifest.about = std::move(about);
    write_manifest(fs_, staged, manifest)->sync();
    commit.footprint = footprint_of(fs_, staged, manifest);

    const auto path_after = [&](std::size_t collisions) {
      return join_path(parent, checkpoint_name(id, collisions));
    };
    // The name is noted at once, so that a failure of the next sync can undo the rename.
    const auto rename = [&](const std::string& from, const std::string& to) {
      if (!shared_.rename(from, to)) return false;
      commit.name = base_name(to);
      return true;
    };
    const std::string directory = durable_rename(fs_, staged, path_after(0),
                                                 {.sync_first = SyncFirst::kDirectory,
                                                  .if_taken = IfTaken::kUseOtherName,
                                                  .other_path = path_after,
                                                  .before_rename = guards_.before_commit,
                                                  .rename = rename});
    sync_ancestors_once(parent);
    if (mirror_) upload(directory, std::exchange(ahead, nullptr));
    if (std::ranges::any_of(pending.parts, &PendingCheckpoint::streamed)) {
      // The files of streamed parts have moved since they were indexed.
      shared_.forget(directory);
      shared_.add_checkpoint(directory);
    }
    return commit;
  } catch (const std::exception&) {
    if (ahead) {
      // After a takeover the name may be the new owner's, whose recovery clears it.
      error_of([&] {
        guards_.before_commit();
        ahead->withdraw();
      });
    }
    if (commit.name.empty()) {
      discard({.staged_directory = staged, .parts = pending.parts});
    } else {
      // If this fails too, the checkpoint is whole, and recovery may adopt it.
      error_of([&] {
        guards_.before_commit();
        remove_tree(fs_, move_to_trash(join_path(parent, commit.name)));
      });
    }
    throw;
  }
}

void Store::discard(const PendingCheckpoint& pending) {
  for (const PendingCheckpoint& part : pending.parts) discard(part);
  if (pending.staged_directory.empty()) return;
  shared_.forget(pending.staged_directory);
  // Nothing refers to the directory, so the next sweep removes it if this fails.
  error_of([&] { remove_tree(fs_, pending.staged_directory); });
}

bool Store::remove(const std::string& directory) {
  shared_.forget(directory);
  if (!mirror_ && !exists(fs_, directory)) return true;
  guards_.before_deletion();
  return remove_locally(directory, [&] {
    if (mirror_) mirror_->remove(directory);
  });
}

// `when_unleased` runs once it is certain that no reader holds the checkpoint.
bool Store::remove_locally(const std::string& directory,
                           const std::function<void()>& when_unleased) {
  std::string trash;
  {
    const DeletionNotice notice(fs_, root_, directory);
    if (notice.is_leased()) return false;
    when_unleased();
    if (!exists(fs_, directory)) return true;
    rescue_foreign_files(directory);
    trash = move_to_trash(directory);
  }
  remove_tree(fs_, trash);
  if (cache_) cache_->erase(directory);
  return true;
}

void Store::rescue_foreign_files(const std::string& directory) {
  std::optional<Manifest> manifest;
  error_of([&] { manifest = read_manifest(fs_, directory); });
  if (!manifest) return;
  std::set<std::string_view> ours{kManifestName, kMetadataName, kPreprocessorName};
  for (const FileEntry& file : manifest->files) ours.insert(file.path);
  ours.insert(manifest->directories.begin(), manifest->directories.end());
  std::vector<std::string> places = manifest->directories;
  places.emplace_back();
  const std::string kept = join_path(parent_path(directory), "kept_from_" + base_name(directory));
  for (const std::string& place : places) {
    for (const std::string& name : fs_.list(join_path(directory, place))) {
      const std::string relative = join_path(place, name);
      if (ours.contains(relative) || is_silly_renamed(name)) continue;
      make_directories(fs_, join_path(kept, place));
      fs_.replace(join_path(directory, relative), join_path(kept, relative));
    }
  }
}

std::string Store::move_to_trash(const std::string& directory) {
  shared_.forget(directory);
  const std::string area = join_path(root_, kStagingName);
  fs_.make_directory(area);
  std::string origin = parent_path(directory).substr(root_.size());
  std::ranges::replace(origin, '/', kSlashInTrash);
  std::string trash = join_path(area, text("{:016x}{}{}", fresh_entropy(), kTrashMark, origin));
  fs_.replace(directory, trash);
  // Without this sync, a power cut could bring the name back with only some of its files.
  fs_.sync_directory(parent_path(directory));
  return trash;
}

void Store::sweep(SweepScope scope) {
  sweep_leases(fs_, root_);
  const std::string area = join_path(root_, kStagingName);
  const std::vector<std::string> names = fs_.list(area);
  if (!names.empty()) guards_.before_commit();
  for (const std::string& name : names) {
    if (scope == SweepScope::kOtherProcesses && is_staged_by_this_process(name)) continue;
    // The process that moved this to the trash may have been killed before it synced the rename.
    if (const std::size_t mark = name.find(kTrashMark); mark != std::string::npos) {
      std::string origin = name.substr(mark + kTrashMark.size());
      std::ranges::replace(origin, kSlashInTrash, '/');
      if (is_directory(fs_, root_ + origin)) fs_.sync_directory(root_ + origin);
    }
    remove_tree(fs_, join_path(area, name));
  }
}

std::optional<Commit> Store::adopt(const std::string& parent, std::size_t id,
                                   const std::function<bool(const Value&)>& is_ours) {
  for (std::size_t collisions = 0;; ++collisions) {
    const std::string name = checkpoint_name(id, collisions);
    const std::string directory = join_path(parent, name);
    const bool is_uploaded = mirror_ && mirror_->fetch(directory);
    if (!exists(fs_, directory)) {
      if (mirror_) mirror_->remove(directory);
      return std::nullopt;
    }
    try {
      const Manifest manifest = require_manifest(fs_, directory);
      if (!is_ours(manifest.about)) continue;
      fs_.sync_directory(parent);
      sync_ancestors_once(parent);
      read_verified(fs_, directory, manifest, {}, kDiskThreads);
      if (mirror_ && !is_uploaded) upload(directory, nullptr);
      return Commit{name, footprint_of(fs_, directory, manifest)};
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kDamaged) throw;
    }
  }
}

// A trial's directory is created without a sync, so its first commit must sync the directories
// above it.
void Store::sync_ancestors_once(const std::string& directory) {
  std::unique_lock lock(mutex_);
  if (durable_parents_.contains(directory)) return;
  lock.unlock();
  for (std::string above = parent_path(directory); above.size() > root_.size();
       above = parent_path(above)) {
    fs_.sync_directory(above);
  }
  lock.lock();
  durable_parents_.insert(directory);
}

void Store::mirror_to(Bucket& bucket, std::uint64_t cache_bytes) {
  mirror_.emplace(fs_, bucket);
  cache_.emplace(cache_bytes);
}

// Starts the upload beside the local write, if that gains anything. The bucket has a checkpoint
// only once it has the manifest, which still comes after the local commit.
std::unique_ptr<Upload> Store::upload_ahead(const PendingCheckpoint& pending,
                                            const std::string& directory) {
  if (!mirror_ || !pending.snapshot ||
      !Upload::gains_by_sending_ahead(*mirror_, *pending.snapshot) || exists(fs_, directory)) {
    return nullptr;
  }
  // Only the owner may write under this name, and recovery must be able to find what it has sent.
  guards_.before_commit();
  auto begun = std::make_unique<Upload>(*mirror_, directory);
  begun->send_ahead(pending.snapshot);
  return begun;
}

void Store::upload(const std::string& directory, std::unique_ptr<Upload> begun) {
  try {
    // Someone else may have taken the name in the cache since the upload began.
    if (begun && begun->directory() != directory) std::exchange(begun, nullptr)->withdraw();
    if (!begun) begun = std::make_unique<Upload>(*mirror_, directory);
    begun->finish(guards_.before_commit);
  } catch (const Error& error) {
    // After a takeover the upload stays, because the new owner may have adopted the checkpoint.
    if (error.kind() != ErrorKind::kBusy) error_of([&] { mirror_->remove(directory); });
    throw;
  }
  note_cached(directory);
}

void Store::note_cached(const std::string& directory) {
  if (!cache_) return;
  std::optional<Manifest> manifest;
  error_of([&] { manifest = read_manifest(fs_, directory); });
  if (!manifest) return;
  for (const std::string& surplus : cache_->use(directory, manifest->total_bytes())) {
    error_of([&] { remove_locally(surplus, [] {}); });
  }
}

void Store::forget(const std::string& directory) {
  shared_.forget(directory);
  if (!mirror_) return;
  mirror_->forget(directory);
  remove_locally(directory, [] {});
}

void Store::verify(const std::string& directory, std::size_t threads) {
  const auto check = [&] { verify_checkpoint(fs_, directory, threads); };
  if (!mirror_) {
    check();
    return;
  }
  mirror_->fetch(directory);
  if (error_of(check)) {
    // Only the cached copy may be damaged, so it is fetched again.
    fs_.remove(join_path(directory, kManifestName));
    mirror_->fetch(directory);
    check();
  }
  note_cached(directory);
}

}  // namespace waypost
