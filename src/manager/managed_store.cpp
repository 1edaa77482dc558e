#include "manager/managed_store.h"

#include <algorithm>

#include "base/random.h"
#include "fs/files.h"
#include "store/restore.h"

namespace waypost {

ManagedStore::ManagedStore(FileSystem& fs, Clock& clock, std::string root, Options options)
    : fs_(fs),
      clock_(clock),
      root_(std::move(root)),
      options_(std::move(options)),
      // A manifest says all that its fact would, so a commit need not wait for the journal.
      store_(fs, clock, root_,
             {[this] { use_journal([](Journal& journal) { journal.check_owned(); }); },
              [this] { sync_journal(); }}) {
  if (Bucket* bucket = options_.bucket.get()) {
    bucket->on_outage([this](const std::string& news) { notify(news); });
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
  if (owned_ && !broken_) return;  // Without waiting for a write in progress.
  const std::scoped_lock writing(write_mutex_);
  if (journal_ && !broken_) return;
  StoreScan scan = scan_store(records(), root_);
  notify(scan.notice);
  for (CatalogEntry& entry : scan.unjournaled) scan.catalog.entries[entry.id] = std::move(entry);
  scan.catalog.next_id = scan.next_id;
  clear_stale_cache(scan.catalog, false);
  const std::scoped_lock lock(mutex_);
  catalog_ = std::move(scan.catalog);
}

// Of an earlier store of this name. The owner also clears what was never uploaded, or has been
// deleted from another machine.
void ManagedStore::clear_stale_cache(const Catalog& catalog, bool is_owner) {
  if (!options_.bucket || (catalog.store_id.empty() && !is_owner)) return;
  for (const std::string& name : fs_.list(root_)) {
    const std::string path = join_path(root_, name);
    if (!checkpoint_id(name) || !is_managed_checkpoint(fs_, path)) continue;
    const bool is_ours = require_manifest(fs_, path).about["store"] == catalog.store_id;
    if (!is_ours || (is_owner && !catalog.entries.contains(*checkpoint_id(name)))) {
      remove_tree(fs_, path);
    } else if (is_owner) {
      store_.note_cached(path);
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
  // It is no damage if retention has taken it meanwhile.
  refresh();
  {
    const std::scoped_lock lock(mutex_);
    if (!catalog_.entries.contains(entry.id)) return false;
    unsound_[entry.id] = error->system_code() == 0 && !entry.pinned;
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
        order == Order::kNewest ? candidates.back()
                                : *std::ranges::max_element(candidates, {}, [&](const auto& each) {
                                    return rules.rank(each).rank();
                                  });
    Chosen chosen;
    const auto verify = [&](const std::string& path) {
      auto reading = std::make_unique<Lease>(fs_, path);
      store_.verify(path, threads);
      chosen = {path, std::move(reading), std::make_unique<Lease>(fs_, path, Lease::Kind::kChosen)};
    };
    if (is_sound(entry, verify)) return chosen;
  }
}

std::vector<CatalogEntry> ManagedStore::best_entries() {
  refresh();
  const ManagerPolicy rules = policy();
  std::vector<CatalogEntry> best = entries();
  std::erase_if(best, [this](const CatalogEntry& entry) {
    return !is_sound(entry, [this](const std::string& path) { check_presence(path); });
  });
  std::ranges::sort(best, {}, [&](const auto& each) { return rules.rank(each).rank(); });
  const auto top = best.end() - static_cast<std::ptrdiff_t>(
                                    std::min(best.size(), rules.count.value_or(SIZE_MAX)));
  best.erase(std::remove_if(best.begin(), top, std::not_fn(&CatalogEntry::pinned)), top);
  return best;
}

template <class Operation>
void ManagedStore::use_journal(const Operation& operation) {
  const std::scoped_lock writing(write_mutex_);
  if (!journal_ || broken_) {
    fail(ErrorKind::kStorage, "Nothing is written to {} after an earlier failure there.", root_);
  }
  try {
    operation(*journal_);
  } catch (const Error&) {
    broken_ = true;
    throw;
  }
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
}

void ManagedStore::claim(const OnWait& on_wait) {
  if (owned_ && !broken_) return;  // Without waiting for a write in progress.
  const std::scoped_lock writing(write_mutex_);
  if (journal_ && !broken_) return;
  journal_.reset();
  owned_ = false;
  const std::string directory = join_path(root_, kJournalName);
  const auto take_journal = [&] {
    records().make_directory(directory);
    return std::make_unique<Journal>(
        records(), clock_, directory,
        ClaimOptions{.claimant = options_.identity, .on_wait = on_wait});
  };
  make_directories(fs_, parent_path(root_));
  fs_.make_directory(root_);
  std::unique_ptr<Journal> journal = take_journal();
  StoreScan scan = scan_store(records(), root_);
  if (scan.journal_is_damaged) {
    const std::string aside = text("{}.damaged-{:016x}", directory, fresh_entropy());
    if (options_.bucket) {
      fail(ErrorKind::kDamaged,
           "The journal {} is damaged. Delete it, and the checkpoints are listed from their "
           "manifests.",
           options_.bucket->url_of(directory));
    }
    fs_.replace(directory, aside);
    journal->release_at(aside);
    journal = take_journal();
  }
  journal->replay([](const Value& /*fact*/) {});
  journal_ = std::move(journal);
  broken_ = false;
  try {
    recover(std::move(scan));
  } catch (const Error&) {
    broken_ = true;
    throw;
  }
  if (!options_.simulated) journal_->keep_alive_in_background();
  owned_ = true;
}

void ManagedStore::recover(StoreScan scan) {
  notify(scan.notice);
  std::string store_id = scan.catalog.store_id;
  if (store_id.empty()) {
    store_id = text("{:016x}", fresh_entropy());
    // Here and not where they are made, since whoever made them may have been killed first.
    fs_.sync_directory(parent_path(root_));
  }
  if (scan.catalog.store_id.empty() || !scan.unjournaled.empty()) fs_.sync_directory(root_);
  scan.catalog.next_id = scan.next_id;
  {
    const std::scoped_lock lock(mutex_);
    catalog_ = std::move(scan.catalog);
  }
  record(catalog_fact::opened(store_id, settings()));
  for (const CatalogEntry& entry : scan.unjournaled) {
    record(catalog_fact::committed(entry));
    if (entry.pinned) continue;
    is_sound(entry, [this](const std::string& path) { store_.verify(path, kDiskThreads); });
  }
  sync_journal();
  clear_stale_cache(catalog_, true);
  // This process may have drafts and lent directories there, through any manager.
  store_.sweep(!options_.simulated);
  for (const auto& [id, entry] : catalog_.entries) {
    if (entry.footprint.shared.empty()) continue;
    store_.shared_files().add_checkpoint(join_path(root_, entry.name));
  }
  for (const std::string& name : std::set(catalog_.doomed)) {
    // The user may since have made a directory of their own under that name.
    if (!is_managed_checkpoint(records(), join_path(root_, name)))
      record(catalog_fact::removed(name));
  }
}

std::string ManagedStore::commit(const PendingCheckpoint& pending, std::size_t id,
                                 const Value& metrics) {
  const std::scoped_lock writing(write_mutex_);
  Commit commit;
  try {
    commit = store_.commit(pending, root_, id, describe_entry(catalog_.store_id, id, metrics));
  } catch (const Error&) {
    // If the directory is gone, this has the next save claim it anew.
    error_of([this] { use_journal([](Journal& journal) { journal.check_owned(); }); });
    throw;
  }
  record(catalog_fact::committed({id, commit.name, metrics, std::move(commit.footprint)}));
  return join_path(root_, commit.name);
}

void ManagedStore::tidy() {
  const std::scoped_lock writing(write_mutex_);
  const ManagerPolicy rules = policy();
  if (!rules.keeps_all() && !rules.victims(entries()).empty()) {
    drop_vanished();
    const std::vector<CatalogEntry> kept = entries();
    for (const std::size_t id : rules.victims(kept)) {
      const auto rank = [&](const CatalogEntry& entry) { return rules.rank(entry).rank(); };
      if (std::ranges::max_element(kept, {}, rank)->id == id && rules.count != 0U) {
        notify("max_bytes leaves no room for the best checkpoint beside the newest. Raise it.");
      }
      record(catalog_fact::dropped(id, false));
    }
  }
  std::unique_lock lock(mutex_);
  const std::map<std::size_t, bool> unsound = unsound_;
  lock.unlock();
  for (const auto& [id, for_good] : unsound) {
    if (for_good && catalog_.entries.contains(id)) record(catalog_fact::dropped(id, true));
  }
  remove_doomed();
}

// One that is plainly broken must not keep its place at the cost of one that is sound.
void ManagedStore::drop_vanished() {
  constexpr std::size_t kMostToReadManifestsOf = 32;
  const std::vector<CatalogEntry> kept = entries();
  for (const CatalogEntry& entry : kept) {
    is_sound(entry, [&](const std::string& path) {
      if (kept.size() <= kMostToReadManifestsOf || !exists(fs_, join_path(path, kManifestName))) {
        check_presence(path);
      }
    });
  }
}

void ManagedStore::remove_doomed() {
  std::vector<std::string> removed;
  for (const std::string& name : catalog_.doomed) {
    const std::optional<Error> error = error_of([&] {
      if (store_.remove(join_path(root_, name))) removed.push_back(name);
    });
    if (error && broken_) throw Error(*error);
    if (error) notify(text("An old checkpoint stays for now. {}", error->what()));
  }
  // Afterwards, so that the deletions share one sync of the journal.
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
  // The next owner finishes whatever this leaves.
  if (journal_ && !broken_) error_of([this] { remove_doomed(); });
  if (journal_ && !broken_ && options_.bucket) error_of([this] { sync_journal(); });
  journal_.reset();
  broken_ = false;
  owned_ = false;
}

}  // namespace waypost
