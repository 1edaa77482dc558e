#pragma once

#include <future>
#include <variant>

#include "base/threads.h"
#include "manager/commands.h"
#include "manager/history.h"
#include "manager/managed_store.h"
#include "manager/rank_rendezvous.h"
#include "os/termination_delay.h"
#include "retention/save_costs.h"
#include "store/save_queue.h"

namespace waypost {

// A checkpoint that is never committed. It owns a snapshot or, if the state is too large for one, a
// directory in the staging area. The filesystem must outlive it. It is immutable, and so
// thread-safe.
class MemoryCheckpoint {
 public:
  MemoryCheckpoint(FileSystem& fs, std::size_t id, PendingCheckpoint pending);
  ~MemoryCheckpoint();
  MemoryCheckpoint(const MemoryCheckpoint&) = delete;
  MemoryCheckpoint& operator=(const MemoryCheckpoint&) = delete;

  std::size_t id() const { return id_; }
  // The result has a snapshot or a directory, never both.
  const PendingCheckpoint& pending() const { return pending_; }

 private:
  FileSystem& fs_;
  std::size_t id_;
  PendingCheckpoint pending_;
  int pid_;
};

// Saves into a ManagedStore in the background. The next call after a failed write throws that
// failure, once, and a SIGTERM waits for the writes. It owns the store, the snapshot buffers and
// the writer thread. The filesystem and the clock must outlive it. It is thread-safe.
class Manager {
 public:
  // This is called a few times a second during a wait, and may throw to end the wait. The reason is
  // empty unless the user should be told.
  using OnWait = ManagedStore::OnWait;
  using MemoryCheckpointPtr = std::shared_ptr<const MemoryCheckpoint>;
  // This future gives the checkpoint's path once it is durable, or throws why it never will be.
  using CommitFuture = std::shared_future<std::string>;
  enum class Storage : std::uint8_t { kPersistent, kMemory, kPersistentIfAmongBest };

  Manager(FileSystem& fs, Clock& clock, std::string root, ManagedStore::Options options);

  ManagedStore& store() { return store_; }
  // Takes a checkpoint. The caller may change the source's memory and files once this returns.
  std::variant<CommitFuture, MemoryCheckpointPtr> save(const CheckpointSource& source,
                                                       CheckpointLabel label, Storage storage,
                                                       const OnWait& on_wait);
  // Saves one checkpoint from every rank of a job. Each rank calls this with its own pieces, and
  // rank 0 commits them together.
  CommitFuture save_together(const CheckpointSource& source, CheckpointLabel label,
                             const RankRendezvous& rendezvous, const OnWait& on_wait);
  // Waits for the saves and the reports so far, and throws if a save has failed.
  void wait(const OnWait& on_wait);
  // Waits for the saves so far, and leaves a failure for the next call.
  void drain(const OnWait& on_wait);
  // Returns the memory checkpoint, or null unless it is newer than every persistent one.
  MemoryCheckpointPtr newest_in_memory(const OnWait& on_wait);
  // Takes ownership, for a write other than a save.
  void claim(const OnWait& on_wait);
  // Waits for the saves so far, and gives up the ownership.
  void release(const OnWait& on_wait);
  void throw_failure();

  // Gets memory ready for a snapshot of about this size, in the background.
  void prepare_buffer(std::uint64_t bytes, SharedBuffer::Access access);
  // Returns whether a tracked run should save the state that `label` describes.
  bool is_save_due(const CheckpointLabel& label);
  // Notes how long the latest save held up training, with the caller's own work for it.
  void note_blocked(double seconds);

  // Takes ownership, and starts this process's part of the run's history. It lasts until `release`.
  void begin_history(const HistoryWriter::Start& start, const OnWait& on_wait);
  // Throws unless begin_history has been called.
  std::shared_ptr<HistoryWriter> history();
  // Makes the reports so far durable, if this manager has made any.
  void sync_history();
  // Throws unless the metrics can be stored and ranked.
  void check_metrics(const Value& metrics) const;

 private:
  struct Save {
    CheckpointLabel label;
    PendingCheckpoint pending;
    std::optional<RankRendezvous> rendezvous;  // It is set if several ranks save together.
    std::promise<std::string> outcome;
    std::unique_ptr<TerminationDelay> delay;
  };
  using QueuedSave = SaveQueue<Save>::Entry;
  enum class Destination : std::uint8_t { kDisk, kMemory };

  void wait_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& done,
                  const OnWait& on_wait);
  std::vector<CatalogEntry> unwritten_entries() const;
  void wait_while_backlogged(std::unique_lock<std::mutex>& lock, const OnWait& on_wait);
  BufferHold acquire_buffer(std::uint64_t bytes, SharedBuffer::Access access,
                            const OnWait& on_wait);
  PendingCheckpoint take_pending(const CheckpointSource& source, Destination destination,
                                 const OnWait& on_wait);
  std::size_t take_id();
  CommitFuture enqueue(Save save);
  std::string write(QueuedSave& queued);
  std::string commit(const QueuedSave& queued);
  std::string write_part(Save& save);
  void write_next();

  FileSystem& fs_;
  Clock& clock_;
  ManagedStore store_;
  CommandServer commands_{store_};
  std::size_t copy_threads_;
  // Saves take turns, so that their ids follow their order. The mutex is recursive, because a
  // signal handler may save during a wait.
  std::recursive_mutex save_mutex_;
  std::size_t next_id_ = 0;

  std::mutex mutex_;  // It guards the members from here to last_save_time_.
  std::condition_variable changed_;
  BufferPool buffers_;
  SaveQueue<Save> queue_{{.after_failure = AfterFailure::kWriteWaiting}};
  std::vector<PendingCheckpoint> superseded_;  // The writer deletes their staged files.
  MemoryCheckpointPtr memory_;
  std::optional<Error> failure_;
  std::shared_ptr<HistoryWriter> history_;
  std::size_t buffers_in_preparation_ = 0;
  SaveCosts costs_;
  std::optional<double> last_save_time_;
  // The checkpoint in which a rank other than 0 finds files to link to.
  std::string last_joint_checkpoint_;
  // This comes last, so that the writes end before the members they use are destroyed.
  ThreadPool writer_{1};
};

}  // namespace waypost
