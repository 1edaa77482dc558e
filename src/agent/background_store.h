#pragma once

#include <deque>
#include <map>

#include "agent/rank.h"
#include "base/fail.h"
#include "base/threads.h"
#include "os/poller.h"
#include "store/store.h"

namespace waypost {

// Gives an event loop a non-blocking Store. It holds the pending checkpoints and the snapshot
// memory, and does the disk work on its own threads. A NodeAgent or a cluster's executor owns it,
// and the poller and the store must outlive it. Call it only on the poller's thread, where its
// callbacks also run.
class BackgroundStore final : public PendingCheckpoints {
 public:
  using Done = std::function<void(const std::optional<Error>& error)>;

  BackgroundStore(Poller& poller, Store& store, std::uint64_t memory_cap);
  ~BackgroundStore() override;
  BackgroundStore(const BackgroundStore&) = delete;
  BackgroundStore& operator=(const BackgroundStore&) = delete;

  // Calls back with a buffer once enough memory is free, in the order of the requests. The buffer
  // is null if it would exceed the cap or a limit of the system's. It is also null if waiting could
  // deadlock, because other ranks of the same trial may hold the memory while they wait for this
  // one.
  void request_buffer(std::uint64_t bytes, std::uint64_t user, bool has_peers,
                      std::function<void(BufferHold)> on_granted);
  void cancel_requests(std::uint64_t user);
  // Grants the requests that now fit. Call it after dropping a BufferHold.
  void serve_requests();

  // Takes a pending checkpoint, and returns its handle.
  std::uint64_t add(PendingCheckpoint pending);
  // Every later handle is greater.
  std::uint64_t newest_handle() const { return next_handle_; }
  void join(std::uint64_t whole, std::uint64_t part, std::size_t rank) override;
  void discard(std::uint64_t handle) override;
  // Runs Store::hand_over in the background.
  void hand_over(std::uint64_t handle,
                 std::function<void(const std::string& name, const std::optional<Error>&)> done);
  // Keeps a pending checkpoint's snapshot after its commit, until a request needs the memory.
  void keep(const command::KeepSnapshot& command);
  // Returns each rank's kept snapshot, and the cursor that was saved with them. Returns no buffers
  // if the snapshot was evicted or is incomplete.
  std::pair<std::vector<BufferHold>, Value> find_kept(const command::Restore& restore) const;
  void commit(std::uint64_t handle, std::string parent, std::size_t id, Value about,
              std::function<void(const Commit&, const std::optional<Error>&)> done);
  // Deletes a checkpoint. If a reader has a lease on it, each later deletion tries again, and so
  // does the destructor.
  void remove(std::string directory, Done done);
  // Returns checkpoints whose files a worker may link to when it writes its state itself.
  const std::deque<std::string>& recent_checkpoints() const { return recent_; }
  // Runs `job` on a background thread, and then `done` on the poller's thread.
  void run(std::function<void()> job, Done done);

  // A job may use the store on its background thread.
  Store& store() const { return store_; }
  bool idle() const { return jobs_in_flight_ == 0; }

 private:
  struct BufferRequest {
    std::uint64_t bytes;
    std::uint64_t user;
    bool has_peers;
    std::function<void(BufferHold)> on_granted;
  };

  struct KeptSnapshot {
    command::KeepSnapshot command;
    std::vector<BufferHold> buffers;
  };

  bool evict_kept_snapshot();

  Poller& poller_;
  Store& store_;
  BufferPool buffers_;
  std::deque<BufferRequest> requests_;
  std::uint64_t next_handle_ = 0;
  std::map<std::uint64_t, PendingCheckpoint> pending_checkpoints_;
  std::deque<KeptSnapshot> kept_;    // The oldest is first.
  std::vector<std::string> leased_;  // Checkpoints whose deletion a reader's lease has put off.
  std::deque<std::string> recent_;
  std::size_t jobs_in_flight_ = 0;
  // The pool is the last member, so that jobs end before what they use is destroyed.
  ThreadPool threads_;
};

}  // namespace waypost
