#include "store/recovery.h"

#include "base/paths.h"

namespace waypost {

StoreRecovery::StoreRecovery(Store& store, Options options)
    : store_(store), deletions_(options.deletions) {
  store_.sweep(options.sweep);
}

RecoveredSeries StoreRecovery::recover(const JournaledSeries& series) {
  RecoveredSeries recovered;
  for (const std::string& name : series.dropped) {
    const std::string path = join_path(series.directory, name);
    if (!series.is_still_there(path)) continue;
    if (deletions_ == Deletions::kDefer || !store_.remove(path))
      recovered.undeleted.push_back(name);
  }
  for (const JournaledSeries::Checkpoint& checkpoint : series.committed) {
    index(series.directory, checkpoint);
  }
  for (const std::size_t id : series.unjournaled) {
    std::optional<Commit> commit = store_.adopt(
        series.directory, id, [&](const Value& about) { return series.is_ours(id, about); });
    if (!commit) continue;
    index(series.directory, {commit->name, !commit->footprint.shared.empty()});
    recovered.adopted.emplace(id, std::move(*commit));
  }
  return recovered;
}

void StoreRecovery::index(const std::string& directory,
                          const JournaledSeries::Checkpoint& checkpoint) {
  const std::string path = join_path(directory, checkpoint.name);
  store_.note_cached(path);
  if (checkpoint.has_shared_files) store_.shared_files().add_checkpoint(path);
}

}  // namespace waypost
