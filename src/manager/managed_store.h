#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "fs/bucket_files.h"
#include "journal/journal.h"
#include "manager/policy.h"
#include "manager/store_scan.h"
#include "store/leases.h"
#include "store/recovery.h"
#include "store/store.h"

namespace waypost {

// A Store with its own journal and retention policy, for one series of checkpoints. Each call
// finishes its disk work before it returns. Any number of processes may read, and one at a time
// owns the directory and writes. The filesystem and the clock must outlive it. It is thread-safe.
class ManagedStore {
 public:
  struct Options {
    Value settings;  // A CheckpointConfig, or null to use the stored one.
    ProcessIdentity identity = ProcessIdentity::current();
    // This is for tests that simulate several processes in one. The store then starts no thread,
    // and its sweep does not spare this process's staging.
    bool simulated = false;
    std::shared_ptr<Bucket> bucket;  // With a bucket, the root lies in the bucket's cache.
    std::uint64_t cache_bytes = 0;
    bool is_brief = false;  // See ClaimOptions.
  };
  // A verified checkpoint, with the leases that protect it.
  struct Chosen {
    std::string path;
    CatalogEntry entry;
    std::unique_ptr<Lease> reading;
    // This lease suits a caller that may keep it long after the load.
    std::unique_ptr<Lease> lease;
  };
  enum class Order : std::uint8_t { kNewest, kBest };
  using OnWait = decltype(ClaimOptions::on_wait);

  ManagedStore(FileSystem& fs, Clock& clock, std::string root, Options options);

  const std::string& root() const { return root_; }
  bool is_in_bucket() const { return options_.bucket != nullptr; }
  Value settings() const;
  ManagerPolicy policy() const { return ManagerPolicy(settings()); }
  // Returns the messages for the user since the last call.
  std::vector<std::string> take_notices();
  // Adds such a message, unless it has been given before.
  void notify(std::string notice);
  // Returns the filesystem that holds the journal and the authoritative list of checkpoints.
  FileSystem& records() { return bucket_files_ ? *bucket_files_ : fs_; }

  // Reads what other processes have written. It does nothing for the owner.
  void refresh();
  // Returns the checkpoints by rising id, without those that are known to be damaged.
  std::vector<CatalogEntry> entries() const;
  std::size_t next_id() const;
  // Returns the first checkpoint in that order that passes verification. Each one that fails adds a
  // notice.
  std::optional<Chosen> choose(Order order, std::size_t threads);
  // Returns the newest sound checkpoint of that step, from the step's end if there is one.
  std::optional<Chosen> choose_step(std::size_t step, std::size_t threads);
  // Returns the oldest sound checkpoint whose id is at least `first_id`.
  std::optional<Chosen> choose_from(std::size_t first_id, std::size_t threads);
  // Returns the checkpoints by rising id. It checks only the sizes of their files.
  std::vector<CatalogEntry> present_entries();

  // These two say what retention would do if the `unwritten` checkpoints were committed, in a time
  // that does not grow with the store. Only the owner has an answer.
  std::vector<std::size_t> unwanted_ids(const std::vector<CatalogEntry>& unwritten);
  // A `candidate` with the higher id wins a tie.
  bool would_be_among_best(const std::vector<CatalogEntry>& unwritten,
                           const CatalogEntry& candidate);

  // Takes ownership and recovers, unless this is the owner already. The methods that follow it
  // need the ownership.
  void claim(const OnWait& on_wait = {});
  // Returns whether the journal has failed. Every write then throws until the next claim.
  bool is_broken() const { return phase_ == Phase::kBroken; }
  Store& store() { return store_; }
  // Returns the checkpoint's path once it is durable. Call tidy next.
  std::string commit(const PendingCheckpoint& pending, std::size_t id,
                     const CheckpointLabel& label);
  // Deletes what the policy does not keep.
  void tidy();
  void set_pinned(const std::string& name, bool pinned);
  // Throws unless this process may still write.
  void check_owned();
  // Gives up the ownership. It does nothing if this is not the owner.
  void release();

 private:
  friend class StoreMaintenance;

  enum class Phase : std::uint8_t {
    kReader,
    kRecovering,  // This process holds the journal, and has not finished its recovery.
    kOwner,
    kBroken,  // The journal has failed, and nothing is written until the next claim.
  };
  // How long a checkpoint that failed a check is passed over.
  enum class Damage : std::uint8_t {
    kPermanent,  // The next tidy drops it from the journal.
    // It stays in the journal, because a read error may be transient, and the user may restore a
    // pinned checkpoint.
    kMaybeTransient,
  };

  bool holds_journal() const {
    const Phase phase = phase_;
    return phase == Phase::kRecovering || phase == Phase::kOwner;
  }
  std::optional<Chosen> verify_and_lease(const CatalogEntry& entry, std::size_t threads);
  void clear_stale_cache(const Catalog& catalog);
  void check_presence(const std::string& path);
  void set_aside(Journal& damaged);
  void recover(StoreScan scan);
  JournaledSeries journaled_series(const std::vector<CatalogEntry>& unjournaled);
  void record(const Value& fact);
  void sync_journal();
  template <class Operation>
  void use_journal(const Operation& operation);
  void check_kept_checkpoints();
  // Drops from the journal the checkpoints with that kind of damage, or with any.
  void drop_unsound(std::optional<Damage> only);
  void delete_dropped();
  bool is_sound(const CatalogEntry& entry, const std::function<void(const std::string&)>& check);
  std::vector<RetentionEntry> describe_unwritten(const std::vector<CatalogEntry>& unwritten) const;

  FileSystem& fs_;
  Clock& clock_;
  std::string root_;
  Options options_;
  std::optional<BucketFiles> bucket_files_;

  // This is held throughout each change, and is taken before mutex_.
  std::recursive_mutex write_mutex_;
  std::optional<StoreScanner> scanner_;        // A reader reads only the journal's new facts.
  std::unique_ptr<Journal> journal_;           // Only the owner has a journal.
  std::atomic<Phase> phase_ = Phase::kReader;  // It changes only under write_mutex_.
  Store store_;

  // This guards the members that follow it. A holder of write_mutex_ may read catalog_ without it.
  mutable std::mutex mutex_;
  Catalog catalog_;
  std::map<std::size_t, Damage> unsound_;  // The checkpoints that failed a check, by id.
  // The owner keeps this in step with the catalog, without the unsound checkpoints.
  std::optional<RetentionPlanner> planner_;
  std::size_t next_to_check_ = 0;  // The id at which check_kept_checkpoints goes on.
  std::set<std::string> noticed_;
  std::vector<std::string> notices_;
};

}  // namespace waypost
