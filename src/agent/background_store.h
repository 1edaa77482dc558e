#pragma once

#include <deque>
#include <map>

#include "agent/rank.h"
#include "base/fail.h"
#include "base/threads.h"
#include "os/poller.h"
#include "store/store.h"

namespace waypost {

// The store behind an event loop: holds drafts and snapshot memory, and does the disk work on other
// threads. Call it on the poller's thread, where its callbacks also run.
class BackgroundStore final : public PendingCheckpoints {
 public:
  // Gets the error, if there was one.
  using Done = std::function<void(const std::optional<Error>& error)>;

  BackgroundStore(Poller& poller, Store& store, std::uint64_t memory_cap);
  ~BackgroundStore() override;
  BackgroundStore(const BackgroundStore&) = delete;
  BackgroundStore& operator=(const BackgroundStore&) = delete;

  // Calls back, in turn, once there is room. The hold is null if there never can be, or if the room
  // is held by the `user`'s peers, which are waiting for it.
  void request_buffer(std::uint64_t bytes, std::uint64_t user, bool has_peers,
                      std::function<void(BufferHold)> on_granted);
  void cancel_requests(std::uint64_t user);
  // Call after dropping a hold.
  void serve_requests();

  std::uint64_t hold(PendingCheckpoint pending);
  void join(std::uint64_t whole, std::uint64_t part, std::size_t rank) override;
  void discard(std::uint64_t handle) override;
  // See Store::hand_over.
  void hand_over(std::uint64_t handle,
                 std::function<void(const std::string& name, const std::optional<Error>&)> done);
  // Keeps the draft's snapshot after its commit, until the memory is needed for another.
  void keep(const command::KeepSnapshot& order);
  // Rank by rank, and none if it has not lasted. The cursor is the one that was offered with it.
  std::pair<std::vector<BufferHold>, Value> kept(const command::Restore& restore) const;
  void commit(std::uint64_t handle, std::string parent, std::size_t id, Value about,
              std::function<void(const Commit&, const std::optional<Error>&)> done);
  // One that a reader holds is tried again with later deletions, and last by the destructor.
  void remove(std::string directory, Done done);
  // Where a worker that writes its own state may find files to link to.
  const std::deque<std::string>& recent_checkpoints() const { return recent_; }
  void run(std::function<void()> job, Done done);

  // For jobs.
  Store& store() const { return store_; }
  bool idle() const { return unfinished_ == 0; }

 private:
  struct Request {
    std::uint64_t bytes;
    std::uint64_t user;
    bool has_peers;
    std::function<void(BufferHold)> on_granted;
  };

  struct Kept {
    command::KeepSnapshot order;
    std::vector<BufferHold> buffers;
  };

  bool give_up_one_kept();

  Poller& poller_;
  Store& store_;
  BufferPool buffers_;
  std::deque<Request> requests_;
  std::uint64_t next_handle_ = 0;
  std::map<std::uint64_t, PendingCheckpoint> pending_checkpoints_;
  std::deque<Kept> kept_;  // The oldest first.
  std::vector<std::string> leased_;
  std::deque<std::string> recent_;
  std::size_t unfinished_ = 0;
  ThreadPool threads_;  // Last, so that jobs end before what they use is destroyed.
};

}  // namespace waypost
