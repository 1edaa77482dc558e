#include "manager/managed_store.h"

#include <algorithm>

#include "base/random.h"
#include "fs/files.h"
#include "os/mounts.h"
#include "store/restore.h"

namespace waypost {
namespace {

// Returns whether most of the journal describes checkpoints that are gone. Every opening reads it.
bool is_worth_compacting(const StoreScan& scan) {
  constexpr std::size_t kSpareFacts = 32;
  return scan.facts > 2 * scan.catalog.entries.size() + kSpareFacts;
}

}  // namespace

ManagedStore::ManagedStore(FileSystem& fs, Clock& clock, std::string root, Options options)
    : fs_(fs),
      clock_(clock),
      root_(std::move(root)),
      options_(std::move(options)),
      // A manifest holds all that the checkpoint's fact would, so a commit need not sync the
      // journal.
      store_(fs, clock, root_,
             {.before_commit = [this] { check_owned(); },
              .before_deletion = [this] { sync_journal(); }}) {
  if (exists(fs_, root_) && !is_directory(fs_, root_)) {
    refuse("{} is a file. A CheckpointManager needs a directory.", root_);
  }
  if (Bucket* bucket = options_.bucket.get()) {
    bucket_files_.emplace(*bucket);
    store_.mirror_to(*bucket, options_.cache_bytes);
  }
  refresh();
}

Value ManagedStore::settings() const {
  const std::scoped_lock lock(mutex_);
  return options_.settings.is_null() ? catalog_.settings : options_.settings;
}

void ManagedStore::notify(std::string notice) {
  const std::scoped_lock lock(mutex_);
  if (!notice.empty() && noticed_.insert(notice).second) notices_.push_back(std::move(notice));
}

std::vector<std::string> ManagedStore::take_notices() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(notices_, {});
}

void ManagedStore::refresh() {
  if (phase_ == Phase::kOwner) return;  // The owner need not wait for a write in progress.
  const std::scoped_lock writing(write_mutex_);
  if (holds_journal()) return;
  if (!scanner_) scanner_.emplace(records(), root_);
  StoreScan scan = scanner_->scan();
  notify(scan.notice);
  for (CatalogEntry& entry : scan.unjournaled) scan.catalog.entries[entry.id] = std::move(entry);
  scan.catalog.next_id = scan.next_id;
  clear_stale_cache(scan.catalog);
  const std::scoped_lock lock(mutex_);
  catalog_ = std::move(scan.catalog);
}

// Removes the cached checkpoints of an earlier store with this name. The owner also removes those
// that were never uploaded, or that another machine has deleted.
void ManagedStore::clear_stale_cache(const Catalog& catalog) {
  if (!options_.bucket || catalog.store_id.empty()) return;
  for (const std::string& name : fs_.list(root_)) {
    const std::string path = join_path(root_, name);
    if (!checkpoint_id(name) || !is_managed_checkpoint(fs_, path)) continue;
    const bool is_ours = require_manifest(fs_, path).about["store"] == catalog.store_id;
    if (!is_ours || (holds_journal() && !catalog.entries.contains(*checkpoint_id(name)))) {
      remove_tree(fs_, path);
    }
  }
}

void ManagedStore::check_presence(const std::string& path) {
  if (options_.bucket) {
    require_manifest(records(), path);
  } else {
    check_file_sizes(fs_, path);
  }
}

std::vector<CatalogEntry> ManagedStore::entries() const {
  const std::scoped_lock lock(mutex_);
  std::vector<CatalogEntry> sound;
  for (const auto& [id, entry] : catalog_.entries) {
    if (!unsound_.contains(id)) sound.push_back(entry);
  }
  return sound;
}

std::size_t ManagedStore::next_id() const {
  const std::scoped_lock lock(mutex_);
  return catalog_.next_id;
}

bool ManagedStore::is_sound(const CatalogEntry& entry,
                            const std::function<void(const std::string&)>& check) {
  const std::optional<Error> error = error_of([&] { check(join_path(root_, entry.name)); });
  if (!error) return true;
  if (error->kind() != ErrorKind::kDamaged) throw Error(*error);
  // A checkpoint that retention has deleted meanwhile is not damaged.
  refresh();
  {
    const std::scoped_lock lock(mutex_);
    if (!catalog_.entries.contains(entry.id)) return false;
    const bool may_recover = error->system_code() != 0 || entry.pinned;
    unsound_[entry.id] = may_recover ? Damage::kMaybeTransient : Damage::kPermanent;
    if (planner_) planner_->erase({0, entry.id});
  }
  notify(text("{} It is passed over.", error->what()));
  return false;
}

std::optional<ManagedStore::Chosen> ManagedStore::choose(Order order, std::size_t threads) {
  refresh();
  const ManagerPolicy rules = policy();
  for (;;) {
    const std::vector<CatalogEntry> candidates = entries();
    if (candidates.empty()) return std::nullopt;
    const CatalogEntry& entry =
        order == Order::kNewest ? candidates.back() : rules.best(candidates);
    if (std::optional<Chosen> chosen = verify_and_lease(entry, threads)) return chosen;
  }
}

std::optional<ManagedStore::Chosen> ManagedStore::choose_step(std::size_t step,
                                                              std::size_t threads) {
  refresh();
  std::vector<CatalogEntry> candidates = entries();
  std::erase_if(candidates, [step](const CatalogEntry& each) { return each.label.step != step; });
  std::ranges::sort(candidates, std::greater(), [](const CatalogEntry& each) {
    return std::pair(!each.label.is_mid_step, each.id);
  });
  for (const CatalogEntry& entry : candidates) {
    if (std::optional<Chosen> chosen = verify_and_lease(entry, threads)) return chosen;
  }
  return std::nullopt;
}

std::optional<ManagedStore::Chosen> ManagedStore::choose_from(std::size_t first_id,
                                                              std::size_t threads) {
  // A listing is enough to tell that nothing is new, and does not grow with the journal.
  const auto is_new = [first_id](const std::string& name) {
    return checkpoint_id(name) >= first_id;
  };
  if (std::ranges::none_of(records().list(root_), is_new)) return std::nullopt;
  refresh();
  for (const CatalogEntry& entry : entries()) {
    if (entry.id < first_id) continue;
    if (std::optional<Chosen> chosen = verify_and_lease(entry, threads)) return chosen;
  }
  return std::nullopt;
}

std::optional<ManagedStore::Chosen> ManagedStore::verify_and_lease(const CatalogEntry& entry,
                                                                   std::size_t threads) {
  std::optional<Chosen> chosen;
  is_sound(entry, [&](const std::string& path) {
    auto reading = std::make_unique<Lease>(fs_, path);
    store_.verify(path, threads);
    chosen = {path, entry, std::move(reading),
              std::make_unique<Lease>(fs_, path, Lease::Kind::kChosen)};
  });
  return chosen;
}

std::vector<CatalogEntry> ManagedStore::present_entries() {
  refresh();
  std::vector<CatalogEntry> present = entries();
  std::erase_if(present, [this](const CatalogEntry& entry) {
    return !is_sound(entry, [this](const std::string& path) { check_presence(path); });
  });
  return present;
}

std::vector<RetentionEntry> ManagedStore::describe_unwritten(
    const std::vector<CatalogEntry>& unwritten) const {
  const ManagerPolicy rules(catalog_.settings);
  std::vector<RetentionEntry> described;
  for (const CatalogEntry& entry : unwritten) {
    // The first of them may be committed by now.
    if (entry.id >= catalog_.next_id) described.push_back(rules.describe(entry));
  }
  return described;
}

std::vector<std::size_t> ManagedStore::unwanted_ids(const std::vector<CatalogEntry>& unwritten) {
  const std::scoped_lock lock(mutex_);
  if (!planner_) return {};
  return planner_->unwanted_ids(0, describe_unwritten(unwritten));
}

bool ManagedStore::would_be_among_best(const std::vector<CatalogEntry>& unwritten,
                                       const CatalogEntry& candidate) {
  const std::scoped_lock lock(mutex_);
  if (!planner_) return false;
  const RetentionEntry entry = ManagerPolicy(catalog_.settings).describe(candidate);
  return planner_->with_unwritten(0, describe_unwritten(unwritten), [&](const SeriesIndex& index) {
    return index.would_be_among_best(entry);
  });
}

template <class Operation>
void ManagedStore::use_journal(const Operation& operation) {
  const std::scoped_lock writing(write_mutex_);
  if (!holds_journal()) {
    fail(ErrorKind::kStorage, "Cannot write to {}, because an earlier write to its journal failed.",
         root_);
  }
  try {
    operation(*journal_);
  } catch (const Error&) {
    phase_ = Phase::kBroken;
    throw;
  }
}

void ManagedStore::check_owned() {
  use_journal([](Journal& journal) { journal.check_owned(); });
}

void ManagedStore::sync_journal() {
  use_journal([](Journal& journal) {
    journal.flush();
    journal.make_durable();
  });
}

void ManagedStore::record(const Value& fact) {
  use_journal([&](Journal& journal) { journal.append(fact); });
  const std::scoped_lock lock(mutex_);
  catalog_.apply(fact, root_);
  const std::optional<std::size_t> id = fact["checkpoint"].optional_count();
  if (!planner_ || !id) return;
  if (catalog_.entries.contains(*id) && !unsound_.contains(*id)) {
    planner_->set(0, ManagerPolicy(catalog_.settings).describe(catalog_.entries.at(*id)));
  } else {
    planner_->erase({0, *id});
  }
}

void ManagedStore::claim(const OnWait& on_wait) {
  if (phase_ == Phase::kOwner) return;  // The owner need not wait for a write in progress.
  const std::scoped_lock writing(write_mutex_);
  if (holds_journal()) return;
  require_commit_support(root_, is_in_bucket() ? StoreUse::kWritesToCache : StoreUse::kWrites);
  journal_.reset();
  const std::string directory = join_path(root_, kJournalName);
  const auto take_journal = [&] {
    records().make_directory(directory);
    return std::make_unique<Journal>(
        records(), clock_, directory,
        ClaimOptions{
            .claimant = options_.identity, .on_wait = on_wait, .is_brief = options_.is_brief});
  };
  make_directories(fs_, parent_path(root_));
  fs_.make_directory(root_);
  std::unique_ptr<Journal> journal = take_journal();
  StoreScan scan = scan_store(records(), root_);
  if (scan.journal_is_damaged) {
    set_aside(*journal);
    journal.reset();
    journal = take_journal();
  } else if (is_worth_compacting(scan)) {
    journal->replace_after({}, scan.catalog.to_facts());
    journal->remove_earlier_epochs();
    // That epoch is complete, and another process may write before the next one is claimed.
    journal.reset();
    journal = take_journal();
    scan = scan_store(records(), root_);
  }
  journal->replay([](const Value& /*fact*/) {});
  journal_ = std::move(journal);
  phase_ = Phase::kRecovering;
  try {
    recover(std::move(scan));
  } catch (const Error&) {
    phase_ = Phase::kBroken;
    throw;
  }
  if (!options_.simulated) journal_->keep_alive_in_background();
  phase_ = Phase::kOwner;
}

// Keeps the journal's files under another name, and leaves it empty.
void ManagedStore::set_aside(Journal& damaged) {
  const std::string directory = join_path(root_, kJournalName);
  const std::string aside = text("{}.damaged-{:016x}", directory, fresh_entropy());
  if (!options_.bucket) {
    fs_.replace(directory, aside);
    damaged.release_at(aside);
    return;
  }
  for (const std::string& name : list_segments(records(), directory)) {
    const std::optional<std::string> bytes = options_.bucket->get(join_path(directory, name));
    if (bytes) options_.bucket->put(join_path(aside, name), *bytes);
  }
  damaged.replace_after({}, {});
  damaged.remove_earlier_epochs();
}

void ManagedStore::recover(StoreScan scan) {
  notify(scan.notice);
  std::string store_id = scan.catalog.store_id;
  if (store_id.empty()) {
    store_id = text("{:016x}", fresh_entropy());
    // The process that created the root and the journal may have been killed before it synced them.
    fs_.sync_directory(parent_path(root_));
    fs_.sync_directory(root_);
  }
  scan.catalog.next_id = scan.next_id;
  {
    const std::scoped_lock lock(mutex_);
    catalog_ = std::move(scan.catalog);
    planner_.reset();
  }
  record(catalog_fact::opened(store_id, settings()));
  // These facts stay in memory until sync_journal, by when recovery has synced their directories.
  for (const CatalogEntry& entry : scan.unjournaled) record(catalog_fact::committed(entry));
  clear_stale_cache(catalog_);
  if (Mirror* mirror = store_.mirror()) {
    for (const std::string& name : scan.unfinished)
      mirror->remove_if_unfinished(join_path(root_, name));
  }

  // This process may have pending checkpoints and lent directories in the staging area, through any
  // manager. The first tidy finishes the deletions, so that the first save does not wait for them.
  StoreRecovery recovery(store_, {.sweep = options_.simulated ? SweepScope::kAllProcesses
                                                              : SweepScope::kOtherProcesses,
                                  .deletions = StoreRecovery::Deletions::kDefer});
  const JournaledSeries series = journaled_series(scan.unjournaled);
  const RecoveredSeries recovered = recovery.recover(series);
  sync_journal();

  for (const std::size_t id : series.unjournaled) {
    if (recovered.adopted.contains(id)) continue;
    // The user is told why the checkpoint was not adopted.
    is_sound(catalog_.entries.at(id),
             [this](const std::string& path) { store_.verify(path, kDiskThreads); });
  }
  for (const std::string& name : series.dropped) {
    if (!std::ranges::binary_search(recovered.undeleted, name)) record(catalog_fact::removed(name));
  }
  RetentionPlanner planner = policy().planner_for(entries());
  const std::scoped_lock lock(mutex_);
  planner_ = std::move(planner);
}

JournaledSeries ManagedStore::journaled_series(const std::vector<CatalogEntry>& unjournaled) {
  JournaledSeries series{
      .directory = root_,
      .dropped = {catalog_.undeleted.begin(), catalog_.undeleted.end()},
      .is_still_there =
          [this](const std::string& path) { return is_managed_checkpoint(records(), path); },
      .is_ours =
          [this](std::size_t id, const Value& about) {
            return about["store"] == catalog_.store_id && about["checkpoint"] == id;
          }};
  for (const auto& [id, entry] : catalog_.entries) {
    series.committed.push_back(
        {.name = entry.name, .has_shared_files = !entry.footprint.shared.empty()});
  }
  // After the loss of a journal every checkpoint is unjournaled and pinned, and none is read here.
  for (const CatalogEntry& entry : unjournaled) {
    if (!entry.pinned) series.unjournaled.push_back(entry.id);
  }
  return series;
}

std::string ManagedStore::commit(const PendingCheckpoint& pending, std::size_t id,
                                 const CheckpointLabel& label) {
  const std::scoped_lock writing(write_mutex_);
  Commit commit;
  try {
    commit = store_.commit(pending, root_, id, describe_entry(catalog_.store_id, id, label));
  } catch (const Error&) {
    // If the directory is gone, this check breaks the store, and the next save claims the directory
    // again.
    error_of([this] { check_owned(); });
    throw;
  }
  record(catalog_fact::committed({id, commit.name, label, std::move(commit.footprint)}));
  return join_path(root_, commit.name);
}

void ManagedStore::tidy() {
  const std::scoped_lock writing(write_mutex_);
  std::unique_lock lock(mutex_);
  if (planner_ && planner_->has_deletions()) {
    lock.unlock();
    check_kept_checkpoints();
    lock.lock();
  }
  std::vector<RetentionPlanner::Deletion> deletions;
  if (planner_) deletions = planner_->take_deletions();
  lock.unlock();
  for (const RetentionPlanner::Deletion& deletion : deletions) {
    if (deletion.verdict == Verdict::kOverBudget && deletion.was_the_best) {
      notify(
          "max_bytes is too small for the best checkpoint beside the newest, so the best is "
          "deleted. Raise max_bytes.");
    }
    record(catalog_fact::dropped(deletion.key.id, catalog_fact::DropReason::kRetention));
  }
  drop_unsound(Damage::kPermanent);
  delete_dropped();
}

void ManagedStore::drop_unsound(std::optional<Damage> only) {
  std::unique_lock lock(mutex_);
  const std::map<std::size_t, Damage> unsound = unsound_;
  lock.unlock();
  for (const auto& [id, damage] : unsound) {
    if (damage == only.value_or(damage) && catalog_.entries.contains(id)) {
      record(catalog_fact::dropped(id, catalog_fact::DropReason::kDamaged));
    }
  }
}

// Looks for missing or truncated files before a deletion, so that a broken checkpoint does not stay
// in place of a sound one. In a large store each call looks at the newest, and at a few in turn.
void ManagedStore::check_kept_checkpoints() {
  constexpr std::size_t kMaxManifestsToRead = 32;
  const auto check = [this](const CatalogEntry& entry) {
    std::unique_lock lock(mutex_);
    if (unsound_.contains(entry.id)) return;
    lock.unlock();
    is_sound(entry, [this](const std::string& path) { check_presence(path); });
  };
  const std::map<std::size_t, CatalogEntry>& kept = catalog_.entries;
  if (kept.size() > kMaxManifestsToRead) check(kept.rbegin()->second);
  auto next = kept.lower_bound(next_to_check_);
  for (std::size_t left = std::min(kept.size(), kMaxManifestsToRead); left > 0; --left, ++next) {
    if (next == kept.end()) next = kept.begin();
    check(next->second);
    next_to_check_ = next->first + 1;
  }
}

void ManagedStore::delete_dropped() {
  std::vector<std::string> removed;
  for (const std::string& name : catalog_.undeleted) {
    const std::optional<Error> error = error_of([&] {
      if (store_.remove(join_path(root_, name))) removed.push_back(name);
    });
    if (error && is_broken()) throw Error(*error);
    if (error)
      notify(text("An old checkpoint could not be deleted, and will be tried again. {}",
                  error->what()));
  }
  // The facts follow all the deletions, so that those share one sync of the journal.
  for (const std::string& name : removed) record(catalog_fact::removed(name));
  use_journal([](Journal& journal) { journal.flush(); });
}

void ManagedStore::set_pinned(const std::string& name, bool pinned) {
  const std::scoped_lock writing(write_mutex_);
  const auto found = catalog_.entries.find(checkpoint_id(name).value_or(SIZE_MAX));
  if (found == catalog_.entries.end() || found->second.name != name) {
    refuse("{} is not among this manager's checkpoints. Retention may have deleted it.",
           join_path(root_, name));
  }
  record(catalog_fact::pinned(found->first, pinned));
  sync_journal();
}

void ManagedStore::release() {
  const std::scoped_lock writing(write_mutex_);
  // Errors are ignored, because the next owner finishes whatever is left.
  if (holds_journal()) error_of([this] { delete_dropped(); });
  if (holds_journal() && options_.bucket) error_of([this] { sync_journal(); });
  journal_.reset();
  phase_ = Phase::kReader;
  const std::scoped_lock lock(mutex_);
  planner_.reset();
}

}  // namespace waypost
