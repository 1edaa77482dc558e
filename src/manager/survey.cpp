#include "manager/survey.h"

#include "base/fail.h"
#include "base/files.h"
#include "journal/reader.h"
#include "store/store.h"

namespace waypost {
namespace {

// Empty unless a manager committed it under this name.
std::optional<Manifest> managed_manifest(FileSystem& fs, const std::string& directory) {
  try {
    if (!is_directory(fs, directory)) return std::nullopt;
    std::optional<Manifest> manifest = read_manifest(fs, directory);
    const bool managed =
        manifest && manifest->about["store"].is_string() &&
        manifest->about["checkpoint"] == Value(checkpoint_id(base_name(directory)));
    return managed ? std::move(manifest) : std::nullopt;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kDamaged) throw;
    return std::nullopt;
  }
}

Survey survey_once(FileSystem& fs, const std::string& root) {
  Survey survey;
  try {
    replay_journal(fs, join_path(root, kJournalName),
                   [&](const Value& fact) { survey.catalog.apply(fact, root); });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kDamaged) throw;
    survey = {.catalog = {.settings = survey.catalog.settings}, .journal_is_damaged = true};
  }
  const Catalog& catalog = survey.catalog;
  // Which ones were pinned is then unknown, so all are.
  const bool journal_is_lost = catalog.store_id.empty();
  survey.next_id = catalog.next_id;
  for (const std::string& name : fs.list(root)) {
    const std::optional<std::size_t> id = checkpoint_id(name);
    if (!id || *id < catalog.next_id) continue;
    survey.next_id = std::max(survey.next_id, *id + 1);
    const std::string directory = join_path(root, name);
    const std::optional<Manifest> manifest = managed_manifest(fs, directory);
    if (!manifest || !(journal_is_lost || manifest->about["store"] == catalog.store_id)) continue;
    survey.unjournaled.push_back({*id, name, manifest->about["metrics"],
                                  footprint_of(fs, directory, *manifest), journal_is_lost});
  }
  if (survey.journal_is_damaged || (journal_is_lost && !survey.unjournaled.empty())) {
    survey.notice = text(
        "The journal of {} is {}, so its checkpoints were listed from their own manifests. All {} "
        "are now pinned; unpin those that retention may delete.",
        root, survey.journal_is_damaged ? "damaged" : "missing", survey.unjournaled.size());
  }
  return survey;
}

}  // namespace

Survey take_survey(FileSystem& fs, const std::string& root) {
  if (exists(fs, root) && !is_directory(fs, root)) {
    refuse("{} is a file. A CheckpointManager needs a directory.", root);
  }
  if (is_directory(fs, join_path(root, "trials")) &&
      exists(fs, join_path(root, "experiment.json"))) {
    refuse("{} holds a search's experiment. Give the CheckpointManager a directory of its own.",
           root);
  }
  Survey survey = survey_once(fs, root);
  // Another process may have begun the journal between the two looks.
  return survey.notice.empty() ? std::move(survey) : survey_once(fs, root);
}

Value describe_entry(const std::string& store_id, std::size_t id, const Value& metrics) {
  return Value::Map{{"store", store_id}, {"checkpoint", id}, {"metrics", metrics}};
}

bool is_managed_checkpoint(FileSystem& fs, const std::string& directory) {
  return managed_manifest(fs, directory).has_value();
}

}  // namespace waypost
