#include "store/store.h"

#include "base/fail.h"
#include "base/files.h"
#include "base/random.h"
#include "store/restore.h"
#include "store/snapshot.h"
#include "store/staging.h"

namespace waypost {

std::string checkpoint_name(std::size_t id, std::size_t collisions) {
  return text("checkpoint_{:06}{}", id, collisions > 0 ? text("_{}", collisions) : "");
}

Commit Store::commit(const Draft& draft, const std::string& parent, std::size_t id, Value about) {
  const bool has_files = !draft.staged_directory.empty();
  std::string location = has_files ? draft.staged_directory : make_staging_directory(fs_, root_);
  try {
    Manifest manifest = has_files ? take_inventory(fs_, location) : Manifest();
    if (draft.snapshot) {
      const std::span<char> bytes = draft.snapshot->memory.bytes();
      write_state(fs_, location, read_snapshot({bytes.data(), bytes.size()}), manifest);
    }
    manifest.about = std::move(about);
    write_manifest(fs_, location, manifest);

    check_owned_();
    std::size_t collisions = 0;
    while (!fs_.rename(location, join_path(parent, checkpoint_name(id, collisions)))) ++collisions;
    const std::string name = checkpoint_name(id, collisions);
    location = join_path(parent, name);
    sync_up_to_root(parent);
    return {name, manifest.total_bytes()};
  } catch (const std::exception&) {
    discard({.staged_directory = location});
    throw;
  }
}

void Store::discard(const Draft& draft) {
  if (draft.staged_directory.empty()) return;
  try {
    remove(draft.staged_directory);
  } catch (const Error&) {
    // Nothing refers to it, and the next sweep tries again.
    return;
  }
}

void Store::remove(const std::string& directory) {
  if (!exists(fs_, directory)) return;
  check_owned_();
  const std::string area = join_path(root_, kStagingName);
  std::string trash = directory;
  if (parent_path(directory) != area) {
    fs_.make_directory(area);
    trash = join_path(area, text("{:016x}.trash", fresh_entropy()));
    fs_.replace(directory, trash);
    // Otherwise a power cut could bring the name back with only some of its files.
    fs_.sync_directory(parent_path(directory));
  }
  remove_tree(fs_, trash);
}

void Store::sweep() {
  const std::string area = join_path(root_, kStagingName);
  for (const std::string& name : fs_.list(area)) {
    check_owned_();
    remove_tree(fs_, join_path(area, name));
  }
}

std::optional<Commit> Store::adopt(const std::string& parent, std::size_t id,
                                   const std::function<bool(const Value&)>& is_ours) {
  for (std::size_t collisions = 0;; ++collisions) {
    const std::string name = checkpoint_name(id, collisions);
    const std::string directory = join_path(parent, name);
    if (!exists(fs_, directory)) return std::nullopt;
    try {
      const Manifest manifest = require_manifest(fs_, directory);
      if (!is_ours(manifest.about)) continue;
      read_verified(fs_, directory, manifest, {}, 1);
      sync_up_to_root(parent);
      return Commit{name, manifest.total_bytes()};
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kDamaged) throw;
    }
  }
}

// A trial's directory is created without a sync, so its first checkpoint depends on these too.
void Store::sync_up_to_root(std::string directory) {
  do {
    fs_.sync_directory(directory);
    directory = parent_path(directory);
  } while (directory.size() > root_.size());
}

}  // namespace waypost
