#include "store/parts.h"

#include <algorithm>

#include "base/fail.h"
#include "fs/files.h"
#include "store/pieces.h"
#include "store/snapshot.h"

namespace waypost {
namespace {

// `own` lists the files in `from`. Those that do not move lose their paths.
void move_files(FileSystem& fs, const std::string& from, Manifest& own, const std::string& prefix,
                const std::string& to, Manifest& manifest) {
  for (const std::string& relative : own.directories) {
    if (fs.make_directory(join_path(to, relative))) manifest.directories.push_back(relative);
  }
  const auto tensors = own.tensors_by_file();
  for (std::size_t i = 0; i < own.files.size(); ++i) {
    std::string& path = own.files[i].path;
    const std::string name = tensors[i].empty() ? path : prefix + path;
    path = fs.rename(join_path(from, path), join_path(to, name)) ? name : "";
  }
  for (const std::string& relative : own.directories) fs.sync_directory(join_path(to, relative));
  remove_tree(fs, from);
}

}  // namespace

void absorb_part(FileSystem& fs, const PendingCheckpoint& part, const std::string& directory,
                 SharedFiles& shared, Manifest& manifest) {
  const std::string prefix = text("rank{}-", part.rank);
  Manifest own;
  if (!part.staged_directory.empty()) {
    own = take_inventory(fs, part, shared);
    shared.forget(part.staged_directory);
    move_files(fs, part.staged_directory, own, prefix, directory, manifest);
  }
  if (part.snapshot) {
    write_state(fs, directory, read_snapshot(part.snapshot->contents()), &shared, own, prefix);
  }
  std::vector<std::size_t> new_indexes;
  for (const FileEntry& file : own.files) {
    new_indexes.push_back(file.path.empty() ? SIZE_MAX : manifest.files.size());
    if (!file.path.empty()) manifest.files.push_back(file);
  }
  if (!own.state || !has_pieces(own.state->structure)) return;
  if (!manifest.state) refuse("Rank {} saved a dict, and rank 0 only files.", part.rank);
  StoredState& state = *manifest.state;
  join_pieces(state.structure, own.state->structure, part.rank, state.tensors.size());
  for (StoredTensor& tensor : own.state->tensors) {
    tensor.file = new_indexes[tensor.file];
    if (tensor.file == SIZE_MAX) refuse("Rank 0 has a file named like one of rank {}.", part.rank);
    state.tensors.push_back(std::move(tensor));
  }
}

}  // namespace waypost
