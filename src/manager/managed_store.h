#pragma once

#include <atomic>

#include "fs/bucket_files.h"
#include "journal/journal.h"
#include "manager/policy.h"
#include "manager/store_scan.h"
#include "store/leases.h"
#include "store/store.h"

namespace waypost {

// A store with a journal and a retention policy of its own: one series of checkpoints. Each call
// does its disk work before it returns. Any number of processes may read, and the first write
// takes ownership. Safe to call from several threads.
class ManagedStore {
 public:
  struct Options {
    Value settings;  // Null for the stored ones.
    ProcessIdentity identity = ProcessIdentity::current();
    // For tests that play several processes in one: no thread, and no regard for our own staging.
    bool simulated = false;
    std::shared_ptr<Bucket> bucket;  // If there is one, the root is in its cache.
    std::uint64_t cache_bytes = 0;
  };
  struct Chosen {
    std::string path;
    std::unique_ptr<Lease> reading;
    std::unique_ptr<Lease> lease;  // For a caller who may keep it long after the load.
  };
  enum class Order : std::uint8_t { kNewest, kBest };
  using OnWait = decltype(ClaimOptions::on_wait);

  ManagedStore(FileSystem& fs, Clock& clock, std::string root, Options options);

  const std::string& root() const { return root_; }
  Value settings() const;
  ManagerPolicy policy() const { return ManagerPolicy(settings()); }
  // What the user should be told, since the last call.
  std::vector<std::string> take_notices();

  // Reads what other processes have done. The owner knows already.
  void refresh();
  // By rising id, without those that are known to be damaged.
  std::vector<CatalogEntry> entries() const;
  std::size_t next_id() const;
  // The first that passes verification. Each one that does not gives a notice.
  std::optional<Chosen> choose(Order order, std::size_t threads);
  // The best and the pinned, worst first. Only their sizes are checked.
  std::vector<CatalogEntry> best_entries();

  // Takes ownership and recovers, unless this is the owner already. The rest need it.
  void claim(const OnWait& on_wait = {});
  // After the journal has failed: every write throws until the next claim.
  bool is_broken() const { return broken_; }
  Store& store() { return store_; }
  // Returns its path once it is durable. Call tidy next.
  std::string commit(const PendingCheckpoint& pending, std::size_t id, const Value& metrics);
  // Deletes what the policy does not keep.
  void tidy();
  void set_pinned(const std::string& name, bool pinned);
  // Leaves the directory to others. Does nothing if it is not the owner.
  void release();

 private:
  // Where the journal is, and what says which checkpoints there are.
  FileSystem& records() { return bucket_files_ ? *bucket_files_ : fs_; }
  void clear_stale_cache(const Catalog& catalog, bool is_owner);
  void check_presence(const std::string& path);
  void recover(StoreScan scan);
  void record(const Value& fact);
  void sync_journal();
  template <class Operation>
  void use_journal(const Operation& operation);
  void drop_vanished();
  void remove_doomed();
  bool is_sound(const CatalogEntry& entry, const std::function<void(const std::string&)>& check);
  void notify(std::string notice);

  FileSystem& fs_;
  Clock& clock_;
  std::string root_;
  Options options_;
  std::optional<BucketFiles> bucket_files_;

  std::recursive_mutex write_mutex_;  // Held through each change, and taken before the other.
  std::unique_ptr<Journal> journal_;  // Only the owner has one.
  std::atomic<bool> owned_ = false;   // Once recovery is done, too.
  std::atomic<bool> broken_ = false;
  Store store_;

  mutable std::mutex mutex_;
  Catalog catalog_;
  // Ids that failed a check, and whether for good: a read error may pass, and a pinned one may be
  // put back.
  std::map<std::size_t, bool> unsound_;
  std::set<std::string> noticed_;
  std::vector<std::string> notices_;
};

}  // namespace waypost
