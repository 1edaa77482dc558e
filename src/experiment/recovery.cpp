#include "experiment/recovery.h"

#include <algorithm>

#include "fs/files.h"
#include "state/ranking.h"
#include "store/manifest.h"

namespace waypost {
namespace {

void finish_deletions(FileSystem& fs, Store& store, const std::string& path, const Trial& trial,
                      const std::set<std::string>& in_bucket) {
  const std::vector<std::string> present = fs.list(path);
  for (const std::string& name : trial.deleted_names) {
    if (in_bucket.contains(join_path(path, name))) store.remove(join_path(path, name));
    if (!std::ranges::binary_search(present, name)) continue;
    // The trial may since have made a directory of its own under that name.
    const std::string directory = join_path(path, name);
    std::optional<Manifest> manifest;
    error_of([&] { manifest = read_manifest(fs, directory); });
    if (manifest && manifest->about["trial"] == trial.id) store.remove(directory);
  }
}

}  // namespace

std::vector<fact::Committed> recover_store(const ExperimentDirectory& directory, Store& store,
                                           const ExperimentState& state,
                                           const std::set<std::string>& in_bucket) {
  store.sweep();
  std::vector<fact::Committed> adopted;
  for (const Trial& trial : state.trials()) {
    const std::string path = directory.trial_path(trial.directory);
    if (!trial.deleted_names.empty())
      finish_deletions(directory.fs(), store, path, trial, in_bucket);
    for (const TrialCheckpoint& checkpoint : trial.checkpoints) {
      if (store.mirror() != nullptr && checkpoint.committed())
        store.note_cached(join_path(path, checkpoint.name));
      if (checkpoint.footprint.shared.empty()) continue;
      store.shared_files().add_checkpoint(join_path(path, checkpoint.name));
    }
    if (!trial.has_unwritten()) continue;
    // A trial's writes go one at a time, each after the last one's fact, so only this can be there.
    const TrialCheckpoint& next = trial.checkpoints[committed_count(trial)];
    const auto is_ours = [&](const Value& about) {
      return about["trial"] == trial.id && about["checkpoint"] == next.id &&
             about["generation"] == next.generation && about["iteration"] == next.iteration;
    };
    if (const std::optional<Commit> commit = store.adopt(path, next.id, is_ours)) {
      adopted.push_back({trial.index, next.id, commit->name, commit->footprint});
      store.shared_files().add_checkpoint(join_path(path, commit->name));
    }
  }
  return adopted;
}

}  // namespace waypost
