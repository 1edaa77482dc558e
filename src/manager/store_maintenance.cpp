#include "manager/store_maintenance.h"

#include "fs/files.h"

namespace waypost {

std::vector<std::string> StoreMaintenance::verify_all(std::size_t threads) {
  store_.refresh();
  std::vector<std::string> problems;
  for (const CatalogEntry& entry : store_.entries()) {
    std::optional<Error> error;
    store_.is_sound(entry, [&](const std::string& path) {
      error = error_of([&] {
        if (store_.is_in_bucket()) store_.store().forget(path);
        const Lease reading(store_.fs_, path);
        store_.check_presence(path);
        store_.store().verify(path, threads);
      });
      if (error) throw Error(*error);
    });
    const std::scoped_lock lock(store_.mutex_);
    if (error && store_.unsound_.contains(entry.id)) problems.emplace_back(error->what());
  }
  return problems;
}

std::vector<CatalogEntry> StoreMaintenance::restored_entries(std::size_t threads) {
  std::unique_lock lock(store_.mutex_);
  const Catalog dropped{.damaged = store_.catalog_.damaged};
  lock.unlock();
  std::vector<CatalogEntry> restored = damaged_entries(store_.records(), store_.root(), dropped);
  std::erase_if(restored, [&](const CatalogEntry& entry) {
    const std::optional<Error> error =
        error_of([&] { store_.store().verify(join_path(store_.root(), entry.name), threads); });
    if (error && error->kind() != ErrorKind::kDamaged) throw Error(*error);
    return error.has_value();
  });
  return restored;
}

std::vector<EntryDisposal> StoreMaintenance::collect(const ManagerPolicy& rules) {
  // Saves go on during these checks, which keep a damaged checkpoint from displacing a sound one.
  const std::vector<CatalogEntry> restored = restored_entries(kDiskThreads);
  if (rules.planner_for(store_.present_entries()).has_deletions() && !store_.is_in_bucket()) {
    store_.choose(ManagedStore::Order::kNewest, kDiskThreads);
  }
  const std::scoped_lock writing(store_.write_mutex_);
  const Catalog& catalog = store_.catalog_;
  list_again(restored);
  std::vector<EntryDisposal> plan = plan_disposals(
      rules, store_.entries(), damaged_entries(store_.records(), store_.root(), catalog));
  for (const EntryDisposal& each : plan) {
    if (!each.deleted) continue;
    if (!each.is_damaged) {
      store_.record(catalog_fact::dropped(each.entry.id, catalog_fact::DropReason::kRetention));
    } else if (store_.store().remove(join_path(store_.root(), each.entry.name))) {
      store_.record(catalog_fact::removed(each.entry.name));
    }
  }
  store_.delete_dropped();
  store_.sync_journal();
  for (EntryDisposal& each : plan) {
    const std::string& name = each.entry.name;
    if (each.deleted && (catalog.undeleted.contains(name) || catalog.damaged.contains(name))) {
      each.deleted = false;
      each.is_deferred = true;
      each.reason = "it is being read or could not be deleted, and goes at the next save or gc";
    }
  }
  return plan;
}

void StoreMaintenance::correct_catalog(const std::vector<CatalogEntry>& restored) {
  const std::scoped_lock writing(store_.write_mutex_);
  list_again(restored);
  store_.drop_unsound(std::nullopt);
  store_.sync_journal();
}

void StoreMaintenance::list_again(const std::vector<CatalogEntry>& restored) {
  for (const CatalogEntry& entry : restored) {
    if (!store_.catalog_.damaged.contains(entry.name)) continue;
    std::unique_lock lock(store_.mutex_);
    store_.unsound_.erase(entry.id);
    lock.unlock();
    store_.record(catalog_fact::committed(entry));
  }
}

}  // namespace waypost
