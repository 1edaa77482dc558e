#include "experiment/recovery.h"

#include <algorithm>

#include "fs/files.h"
#include "state/ranking.h"
#include "store/manifest.h"
#include "store/recovery.h"

namespace waypost {
namespace {

bool is_checkpoint_of(const Trial& trial, FileSystem& fs, const std::string& path) {
  std::optional<Manifest> manifest;
  error_of([&] { manifest = read_manifest(fs, path); });
  return manifest && manifest->about["trial"] == trial.id;
}

// The result borrows `trial`, `directory` and `in_bucket`.
JournaledSeries journaled_series_of(const Trial& trial, const ExperimentDirectory& directory,
                                    const std::set<std::string>& in_bucket) {
  JournaledSeries series{.directory = directory.trial_path(trial.directory)};
  for (const TrialCheckpoint& checkpoint : trial.checkpoints) {
    if (!checkpoint.committed()) continue;
    series.committed.push_back(
        {.name = checkpoint.name, .has_shared_files = !checkpoint.footprint.shared.empty()});
  }
  if (!trial.deleted_names.empty()) {
    series.dropped = trial.deleted_names;
    // One listing spares a system call for each of the many deletions that have finished.
    series.is_still_there = [&, present = directory.fs().list(series.directory)](
                                const std::string& path) {
      return in_bucket.contains(path) || (std::ranges::binary_search(present, base_name(path)) &&
                                          is_checkpoint_of(trial, directory.fs(), path));
    };
  }
  if (trial.has_unwritten()) {
    // Each write starts after the fact of the one before, so only the first can have been renamed.
    const TrialCheckpoint* next = &trial.checkpoints[committed_count(trial)];
    series.unjournaled = {next->id};
    series.is_ours = [&trial, next](std::size_t id, const Value& about) {
      return about["trial"] == trial.id && about["checkpoint"] == id &&
             about["generation"] == next->generation && about["iteration"] == next->iteration;
    };
  }
  return series;
}

}  // namespace

std::vector<fact::Committed> recover_store(const ExperimentDirectory& directory, Store& store,
                                           const ExperimentState& state,
                                           const std::set<std::string>& in_bucket) {
  StoreRecovery recovery(store, {});
  std::vector<fact::Committed> adopted;
  for (const Trial& trial : state.trials()) {
    const RecoveredSeries recovered =
        recovery.recover(journaled_series_of(trial, directory, in_bucket));
    for (const auto& [id, commit] : recovered.adopted) {
      adopted.push_back({trial.index, id, commit.name, commit.footprint});
    }
  }
  return adopted;
}

}  // namespace waypost
