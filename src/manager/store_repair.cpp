#include "manager/store_repair.h"

#include <algorithm>

#include "fs/files.h"
#include "manager/history.h"
#include "manager/store_maintenance.h"

namespace waypost {
namespace {

// Returns how many reports the run had made when it saved the checkpoint.
std::size_t reports_before(const CatalogEntry& entry) {
  return entry.label.cursor["reports"].optional_count().value_or(0);
}

std::optional<std::string> history_problem(ManagedStore& store) {
  const std::string directory = join_path(store.root(), kHistoryName);
  if (is_history_lost(store.records(), store.root(), store.entries())) {
    return text("The history {} is missing.", directory);
  }
  JournalReader reader(store.records(), directory);
  if (!meets_damage(reader, RecordCheck::kAlsoOrder)) return std::nullopt;
  return text("The history {} is damaged at byte {}.", reader.position().segment_path(directory),
              reader.position().offset);
}

// Each checkpoint gives one report, with the metrics of its step.
std::vector<Value> history_from(const std::vector<CatalogEntry>& entries) {
  std::vector<Value> facts;
  std::size_t reports = 0;
  for (const CatalogEntry& entry : entries) {
    const CheckpointLabel& label = entry.label;
    if (reports_before(entry) <= reports || !label.step || label.metrics == Value(Value::Map())) {
      continue;
    }
    reports = reports_before(entry);
    facts.emplace_back(Value::Map{{"fact", "reported"},
                                  {"number", facts.size()},
                                  {"step", label.step},
                                  {"metrics", label.metrics},
                                  {"time", label.time.value_or(0)}});
  }
  facts.emplace_back(Value::Map{
      {"fact", "loop"}, {"steps", entries.back().label.cursor["count"]}, {"new", false}});
  return facts;
}

// Begins an epoch of the history, so the damaged files stay as they are. Returns what it has done.
std::string_view mend_history(ManagedStore& store) {
  FileSystem& fs = store.records();
  const std::string directory = join_path(store.root(), kHistoryName);
  const std::vector<CatalogEntry> entries = store.entries();
  if (is_history_lost(fs, store.root(), entries)) {
    make_directories(fs, directory);
    write_whole_epoch(fs, directory, latest_epoch(fs, directory) + 1, {}, history_from(entries));
    return "It now has the metrics that the checkpoints hold. The other reports are lost.";
  }
  JournalReader reader(fs, directory);
  if (!meets_damage(reader, RecordCheck::kAlsoOrder)) return "Another process has mended it.";
  std::vector<Value> salvaged = salvage_facts(reader);
  write_whole_epoch(fs, directory, latest_epoch(fs, directory) + 1, reader.last_record_end(),
                    std::move(salvaged));
  return "It now has every sound record on both sides of the damage. The file is kept.";
}

std::string describe_new_journal(const StoreScan& scan) {
  std::string note = text(
      "It was rebuilt from the manifests of the checkpoints. All {} are now pinned; unpin those "
      "that retention may delete.",
      scan.unjournaled.size());
  if (scan.journal_is_damaged) note += " Its files are kept beside it, in journal.damaged-*.";
  if (scan.catalog.settings.is_null()) {
    note += " No settings were found, so give the manager its CheckpointConfig when it next opens.";
  }
  return note;
}

}  // namespace

std::optional<std::string> journal_problem(const StoreScan& scan, const std::string& root) {
  if (scan.notice.empty()) return std::nullopt;
  return text("The journal of {} is {}.", root, scan.journal_is_damaged ? "damaged" : "missing");
}

bool is_history_lost(FileSystem& records, const std::string& root,
                     const std::vector<CatalogEntry>& entries) {
  return std::ranges::any_of(entries, [](const auto& each) { return reports_before(each) > 0; }) &&
         list_segments(records, join_path(root, kHistoryName)).empty();
}

std::vector<std::string> verify_store(ManagedStore& store, std::size_t threads) {
  std::vector<std::string> problems;
  const StoreScan scan = scan_store(store.records(), store.root());
  for (const auto& each : {journal_problem(scan, store.root()), history_problem(store)}) {
    if (each) problems.push_back(*each);
  }
  for (std::string& each : StoreMaintenance(store).verify_all(threads))
    problems.push_back(std::move(each));
  return problems;
}

std::vector<std::string> repair_store(ManagedStore& store, std::size_t threads,
                                      const ManagedStore::OnWait& on_wait) {
  const StoreScan scan = scan_store(store.records(), store.root());
  std::vector<std::string> notes;
  if (const std::optional<std::string> problem = journal_problem(scan, store.root())) {
    notes.push_back(text("{} {}", *problem, describe_new_journal(scan)));
  } else if (!scan.missing.empty() ||
             !may_be_owned(store.records(), join_path(store.root(), kJournalName))) {
    // A live owner is about to list its newest checkpoint itself.
    for (const CatalogEntry& entry : scan.unjournaled) {
      notes.push_back(text("The journal did not list {}, and has adopted it.", entry.name));
    }
  }
  for (const std::string& problem : StoreMaintenance(store).verify_all(threads)) {
    notes.push_back(text("{} It is no longer listed.", problem));
  }
  const std::vector<CatalogEntry> restored = StoreMaintenance(store).restored_entries(threads);
  for (const CatalogEntry& entry : restored) {
    notes.push_back(text("{} is sound again, and is listed again.", entry.name));
  }
  const std::optional<std::string> problem = history_problem(store);
  if (notes.empty() && !problem) return notes;
  store.claim(on_wait);
  StoreMaintenance(store).correct_catalog(restored);
  if (problem) notes.push_back(text("{} {}", *problem, mend_history(store)));
  return notes;
}

}  // namespace waypost
