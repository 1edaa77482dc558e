#pragma once

#include <future>
#include <list>
#include <variant>

#include "base/threads.h"
#include "manager/managed_store.h"
#include "manager/rank_rendezvous.h"

namespace waypost {

// A checkpoint that is never committed. One too large for a snapshot lies in the staging area.
class MemoryCheckpoint {
 public:
  MemoryCheckpoint(FileSystem& fs, std::size_t id, PendingCheckpoint pending);
  ~MemoryCheckpoint();
  MemoryCheckpoint(const MemoryCheckpoint&) = delete;
  MemoryCheckpoint& operator=(const MemoryCheckpoint&) = delete;

  std::size_t id() const { return id_; }
  // It has a snapshot or a directory, never both.
  const PendingCheckpoint& pending() const { return draft_; }

 private:
  FileSystem& fs_;
  std::size_t id_;
  PendingCheckpoint draft_;
  int pid_;
};

// Saves into a ManagedStore behind the caller. A failure there is thrown, once, by the next call.
// Safe to call from several threads.
class Manager {
 public:
  // Called a few times a second during a wait, and may throw to end it. The reason is empty unless
  // the user should be told.
  using OnWait = ManagedStore::OnWait;
  using InMemory = std::shared_ptr<const MemoryCheckpoint>;
  // Gives the checkpoint's path once it is durable, or throws why it never will be.
  using Pending = std::shared_future<std::string>;
  enum class Storage : std::uint8_t { kPersistent, kMemory, kPersistentIfAmongBest };

  Manager(FileSystem& fs, Clock& clock, std::string root, ManagedStore::Options options);

  ManagedStore& store() { return store_; }
  // The source's memory and files are free to change once this returns.
  std::variant<Pending, InMemory> save(const CheckpointSource& source, Value metrics,
                                       Storage storage, const OnWait& on_wait);
  // The same, by every rank of a job. Each saves its own pieces, and rank 0 commits them as one.
  Pending save_together(const CheckpointSource& source, Value metrics,
                        const RankRendezvous& rendezvous, const OnWait& on_wait);
  // For the saves so far.
  void wait(const OnWait& on_wait);
  // Like wait, but a failure stays for the next call.
  void drain(const OnWait& on_wait);
  // Null unless it is newer than every persistent one.
  InMemory newest_in_memory(const OnWait& on_wait);
  // Takes ownership, for a write other than a save.
  void claim(const OnWait& on_wait);
  // Drains, and leaves the directory to others.
  void release(const OnWait& on_wait);
  void throw_failure();

 private:
  struct Queued {
    CatalogEntry entry;
    PendingCheckpoint pending;
    std::optional<RankRendezvous> rendezvous;
    std::promise<std::string> outcome;
  };

  void wait_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& done,
                  const OnWait& on_wait);
  std::vector<CatalogEntry> entries_once_written() const;
  bool would_be_among_best(const CatalogEntry& candidate) const;
  BufferHold acquire_buffer(std::uint64_t bytes, const OnWait& on_wait);
  PendingCheckpoint take_draft(const CheckpointSource& source, bool persistent,
                               const OnWait& on_wait);
  Pending enqueue(Queued queued);
  void drop_superseded();
  std::string write(Queued& queued);
  std::string write_part(Queued& queued);
  void write_next();

  FileSystem& fs_;
  ManagedStore store_;
  std::size_t copy_threads_;
  // Saves take turns, so that ids follow their order. A signal's handler may save during a wait.
  std::recursive_mutex save_mutex_;
  std::size_t next_id_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  BufferPool buffers_;
  std::list<Queued> queue_;  // The front is being written.
  std::optional<std::size_t> finished_through_;
  std::vector<PendingCheckpoint> superseded_;
  InMemory memory_;
  std::optional<Error> failure_;
  std::string last_joint_checkpoint_;  // Where a rank but 0 finds files to link to.
  ThreadPool writer_{1};  // Last, so that the writes end before what they use is destroyed.
};

}  // namespace waypost
