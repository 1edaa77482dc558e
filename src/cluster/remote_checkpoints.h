#pragma once

#include <set>

#include "agent/background_store.h"
#include "cluster/fleet.h"

namespace waypost {

// Tracks the pending checkpoints that nodes hold, under handles that are unique in the cluster. The
// node of a trial's first rank commits a checkpoint, once the other nodes have handed their parts
// over.
//
// The cluster's executor owns it. The context and the store must outlive it. Use it only on the
// event loop's thread.
class RemoteCheckpoints final : public PendingCheckpoints {
 public:
  // `store` is the controller's own.
  RemoteCheckpoints(const ExecutorContext& context, BackgroundStore& store)
      : context_(context), store_(store) {}

  // Takes the node's own handle, and returns the cluster-wide one.
  std::uint64_t add(const NodePtr& node, std::uint64_t handle);
  void join(std::uint64_t whole, std::uint64_t part, std::size_t rank) override;
  void discard(std::uint64_t handle) override;

  void write(command::WriteCheckpoint command);
  void on_handed_over(const Value& message);
  // `outcome` is Written or WriteFailed.
  void on_outcome(const Node& node, Event outcome);
  void on_lost(const Node& node);
  bool idle() const { return writes_.empty(); }

  // Records that the node has indexed the checkpoint, and may have a copy. `on_deleted` tells such
  // nodes to forget it.
  void note_cached_on(const Node& node, const std::string& directory, const std::string& name);
  void on_deleted(const command::DeleteCheckpoint& deletion, const Fleet& fleet);

 private:
  struct Part {
    NodePtr node;
    std::uint64_t handle = 0;
    std::size_t rank = 0;
    std::string name;  // Its name in the staging area, once it has been handed over.
  };
  struct Write {
    command::WriteCheckpoint command;
    std::vector<Part> parts;
    bool is_sent = false;
  };

  static void send_if_whole(Write& write);
  void fail(event::WriteFailed failure);
  void recover(const command::WriteCheckpoint& command, const std::string& message);

  const ExecutorContext& context_;
  BackgroundStore& store_;
  std::uint64_t next_handle_ = 0;
  std::map<std::uint64_t, std::vector<Part>> pending_checkpoints_;
  std::map<std::size_t, Write> writes_;  // The key is the trial.
  // Node ids, by the trial's directory and the checkpoint's name.
  std::map<std::pair<std::string, std::string>, std::set<std::size_t>> cached_on_;
};

}  // namespace waypost
