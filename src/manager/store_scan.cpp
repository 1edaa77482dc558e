#include "manager/store_scan.h"

#include <algorithm>

#include "base/fail.h"
#include "fs/files.h"
#include "journal/reader.h"
#include "store/store.h"

namespace waypost {
namespace {

// Returns nothing unless a manager committed the directory under its present name.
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

StoreScan scan_once(FileSystem& fs, const std::string& root) {
  StoreScan scan;
  try {
    replay_journal(fs, join_path(root, kJournalName), [&](const Value& fact) {
      scan.catalog.apply(fact, root);
      ++scan.facts;
    });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kDamaged) throw;
    scan = {.catalog = {.settings = scan.catalog.settings}, .journal_is_damaged = true};
  }
  const Catalog& catalog = scan.catalog;
  // Without the journal it is unknown which checkpoints were pinned, so all are pinned.
  const bool journal_is_lost = catalog.store_id.empty();
  scan.next_id = catalog.next_id;
  const std::vector<std::string> names = fs.list(root);
  // A copy of a live store may have a checkpoint that retention dropped, and not its replacement.
  const bool lacks_one = std::ranges::any_of(catalog.entries, [&](const auto& each) {
    return !std::ranges::binary_search(names, each.second.name);
  });
  for (const std::string& name : names) {
    const std::optional<std::size_t> id = checkpoint_id(name);
    if (!id || catalog.entries.contains(*id) || (*id < catalog.next_id && !lacks_one)) continue;
    if (*id < catalog.next_id && name != checkpoint_name(*id)) continue;
    scan.next_id = std::max(scan.next_id, *id + 1);
    const std::string directory = join_path(root, name);
    const std::optional<Manifest> manifest = managed_manifest(fs, directory);
    if (!manifest || !(journal_is_lost || manifest->about["store"] == catalog.store_id)) continue;
    scan.unjournaled.push_back({.id = *id,
                                .name = name,
                                .label = CheckpointLabel::from(manifest->about),
                                .footprint = footprint_of(fs, directory, *manifest),
                                .pinned = journal_is_lost});
  }
  if (scan.journal_is_damaged || (journal_is_lost && !scan.unjournaled.empty())) {
    scan.notice = text(
        "The journal of {} is {}, so its checkpoints were listed from their own manifests. All {} "
        "are now pinned; unpin those that retention may delete.",
        root, scan.journal_is_damaged ? "damaged" : "missing", scan.unjournaled.size());
  }
  return scan;
}

}  // namespace

StoreScan scan_store(FileSystem& fs, const std::string& root) {
  if (exists(fs, root) && !is_directory(fs, root)) {
    refuse("{} is a file. A CheckpointManager needs a directory.", root);
  }
  if (is_directory(fs, join_path(root, "trials")) &&
      exists(fs, join_path(root, "experiment.json"))) {
    refuse("{} holds a search's experiment. Give the CheckpointManager a directory of its own.",
           root);
  }
  StoreScan scan = scan_once(fs, root);
  // Another process may have begun the journal between the replay and the listing, so a loss is
  // confirmed by a second scan.
  return scan.notice.empty() ? std::move(scan) : scan_once(fs, root);
}

Value describe_entry(const std::string& store_id, std::size_t id, const CheckpointLabel& label) {
  Value about = Value::Map{{"store", store_id}, {"checkpoint", id}};
  label.add_to(about);
  return about;
}

bool is_managed_checkpoint(FileSystem& fs, const std::string& directory) {
  return managed_manifest(fs, directory).has_value();
}

}  // namespace waypost
