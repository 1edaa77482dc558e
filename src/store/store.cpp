#include "store/store.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/random.h"
#include "fs/files.h"
#include "store/leases.h"
#include "store/parts.h"
#include "store/pieces.h"
#include "store/restore.h"
#include "store/snapshot.h"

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

Manifest Store::fill(const PendingCheckpoint& pending, const std::string& staged) {
  Manifest manifest =
      pending.staged_directory.empty() ? Manifest() : take_inventory(fs_, pending, shared_);
  if (pending.snapshot) {
    write_state(fs_, staged, read_snapshot(pending.snapshot->contents()), &shared_, manifest);
  }
  return manifest;
}

std::string Store::hand_over(const PendingCheckpoint& pending) {
  const std::string staged = pending.staged_directory.empty() ? make_staging_directory(fs_, root_)
                                                              : pending.staged_directory;
  const std::optional<Error> error = error_of([&] {
    write_manifest(fs_, staged, fill(pending, staged))->sync();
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
  try {
    Manifest manifest = fill(pending, staged);
    for (const PendingCheckpoint& part : pending.parts)
      absorb_part(fs_, part, staged, shared_, manifest);
    if (manifest.state) require_all_slices(manifest.state->structure);
    manifest.about = std::move(about);
    write_manifest(fs_, staged, manifest)->sync();
    fs_.sync_directory(staged);
    commit.footprint = footprint_of(fs_, staged, manifest);

    guards_.before_commit();
    std::size_t collisions = 0;
    while (!shared_.rename(staged, join_path(parent, checkpoint_name(id, collisions))))
      ++collisions;
    commit.name = checkpoint_name(id, collisions);
    sync_up_to_root(parent);
    if (mirror_) upload(join_path(parent, commit.name));
    if (std::ranges::any_of(pending.parts, &PendingCheckpoint::streamed)) {
      // Their files have moved since they were noted.
      shared_.forget(join_path(parent, commit.name));
      shared_.add_checkpoint(join_path(parent, commit.name));
    }
    return commit;
  } catch (const std::exception&) {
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
  // Nothing refers to it, so after a failure the next sweep tries again.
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

// `first` runs once it is certain that no reader holds it.
bool Store::remove_locally(const std::string& directory, const std::function<void()>& first) {
  std::string trash;
  {
    const DeletionNotice notice(fs_, root_, directory);
    if (notice.is_leased()) return false;
    first();
    if (!exists(fs_, directory)) return true;
    rescue_foreign_files(directory);
    trash = move_to_trash(directory);
  }
  remove_tree(fs_, trash);
  const std::scoped_lock lock(mutex_);
  std::erase_if(cached_, [&](const auto& each) { return each.first == directory; });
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
  const std::string refuge = join_path(parent_path(directory), "kept_from_" + base_name(directory));
  for (const std::string& place : places) {
    for (const std::string& name : fs_.list(join_path(directory, place))) {
      const std::string relative = join_path(place, name);
      if (ours.contains(relative) || name.starts_with(".nfs")) continue;
      make_directories(fs_, join_path(refuge, place));
      fs_.replace(join_path(directory, relative), join_path(refuge, relative));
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
  // Otherwise a power cut could bring the name back with only some of its files.
  fs_.sync_directory(parent_path(directory));
  return trash;
}

void Store::sweep(bool spare_this_process) {
  sweep_leases(fs_, root_);
  const std::string area = join_path(root_, kStagingName);
  const std::vector<std::string> names = fs_.list(area);
  if (!names.empty()) guards_.before_commit();
  for (const std::string& name : names) {
    if (spare_this_process && is_staged_by_this_process(name)) continue;
    // Whoever moved it here may have been killed before making that durable.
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
      read_verified(fs_, directory, manifest, {}, 1);
      sync_up_to_root(parent);
      if (mirror_ && !is_uploaded) upload(directory);
      return Commit{name, footprint_of(fs_, directory, manifest)};
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kDamaged) throw;
    }
  }
}

// A trial's directory is created without a sync, so its first checkpoint depends on these too.
void Store::sync_up_to_root(const std::string& directory) {
  fs_.sync_directory(directory);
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

}  // namespace waypost
