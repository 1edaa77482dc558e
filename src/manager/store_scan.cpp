#include "manager/store_scan.h"

#include <algorithm>

#include "base/fail.h"
#include "fs/files.h"
#include "fs/nfs.h"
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

CatalogEntry entry_of(FileSystem& fs, const std::string& directory, const Manifest& manifest,
                      bool pinned) {
  return {.id = manifest.about.at("checkpoint").count(),
          .name = base_name(directory),
          .label = CheckpointLabel::from(manifest.about),
          .footprint = footprint_of(fs, directory, manifest),
          .pinned = pinned};
}

}  // namespace

StoreScan StoreScanner::replay() {
  const auto apply = [this](const JournalRecord& record) {
    replayed_.catalog.apply(record.parse(), root_);
    ++replayed_.facts;
    return true;
  };
  try {
    if (!reader_ || !reader_->read_new(apply)) {
      replayed_ = {};
      reader_.emplace(fs_, join_path(root_, kJournalName)).read_new(apply);
    }
    return replayed_;
  } catch (const Error& error) {
    std::optional<JournalReader> reader(std::move(reader_));
    reader_.reset();
    if (error.kind() != ErrorKind::kDamaged || !reader) throw;
    StoreScan scan{.catalog = {.settings = replayed_.catalog.settings}, .journal_is_damaged = true};
    reader->read_past_damage([&](const Value& fact) {
      if (opens_catalog(fact)) scan.catalog.settings = fact["settings"];
    });
    return scan;
  }
}

StoreScan StoreScanner::scan_once() {
  StoreScan scan = retry_if_stale([this] { return replay(); });
  const Catalog& catalog = scan.catalog;
  // Without the journal it is unknown which checkpoints were pinned, so all are pinned.
  const bool journal_is_lost = catalog.store_id.empty();
  scan.next_id = catalog.next_id;
  const std::vector<std::string> names = fs_.list(root_);
  for (const auto& [id, entry] : catalog.entries) {
    if (!std::ranges::binary_search(names, entry.name)) scan.missing.push_back(id);
  }
  // A copy of a live store may have a checkpoint that retention dropped, and not its replacement.
  const bool lacks_one = !scan.missing.empty();
  for (const std::string& name : names) {
    const std::optional<std::size_t> id = checkpoint_id(name);
    if (!id || catalog.entries.contains(*id) || (*id < catalog.next_id && !lacks_one)) continue;
    if (*id < catalog.next_id && name != checkpoint_name(*id)) continue;
    scan.next_id = std::max(scan.next_id, *id + 1);
    const std::string directory = join_path(root_, name);
    const std::optional<Manifest> manifest = managed_manifest(fs_, directory);
    if (!manifest && !journal_is_lost && *id >= catalog.next_id) scan.unfinished.push_back(name);
    if (!manifest || !(journal_is_lost || manifest->about["store"] == catalog.store_id)) continue;
    scan.unjournaled.push_back(entry_of(fs_, directory, *manifest, journal_is_lost));
  }
  if (scan.journal_is_damaged || (journal_is_lost && !scan.unjournaled.empty())) {
    scan.notice = text(
        "The journal of {} is {}, so its checkpoints were listed from their own manifests. All {} "
        "are now pinned; unpin those that retention may delete.",
        root_, scan.journal_is_damaged ? "damaged" : "missing", scan.unjournaled.size());
  }
  return scan;
}

StoreScan StoreScanner::scan() {
  if (is_directory(fs_, join_path(root_, "trials")) &&
      exists(fs_, join_path(root_, "experiment.json"))) {
    refuse("{} holds a search's experiment. Give the CheckpointManager a directory of its own.",
           root_);
  }
  StoreScan scan = scan_once();
  // Another process may have begun the journal between the replay and the listing, so a loss is
  // confirmed by a second scan.
  return scan.notice.empty() ? std::move(scan) : scan_once();
}

StoreScan scan_store(FileSystem& fs, const std::string& root) {
  return StoreScanner(fs, root).scan();
}

bool holds_managed_store(FileSystem& fs, const std::string& root) {
  const auto lists = [&](std::string_view name) {
    const std::string directory = join_path(root, name);
    return is_directory(fs, directory) && !list_segments(fs, directory).empty();
  };
  std::optional<bool> is_managers;
  if (lists(kJournalName)) {
    const std::optional<Error> error = error_of([&] {
      retry_if_stale([&] {
        JournalReader(fs, join_path(root, kJournalName)).read_new([&](const JournalRecord& record) {
          is_managers = opens_catalog(record.parse());
          return false;
        });
      });
    });
    if (error && error->kind() != ErrorKind::kDamaged) throw Error(*error);
  }
  if (is_managers) return *is_managers;
  return lists(kHistoryName) || std::ranges::any_of(fs.list(root), [&](const std::string& name) {
           return checkpoint_id(name) && is_managed_checkpoint(fs, join_path(root, name));
         });
}

std::vector<CatalogEntry> damaged_entries(FileSystem& fs, const std::string& root,
                                          const Catalog& catalog) {
  std::vector<CatalogEntry> entries;
  for (const auto& [name, pinned] : catalog.damaged) {
    const std::string directory = join_path(root, name);
    if (const std::optional<Manifest> manifest = managed_manifest(fs, directory)) {
      entries.push_back(entry_of(fs, directory, *manifest, pinned));
    }
  }
  return entries;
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
