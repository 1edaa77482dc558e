#pragma once

#include <set>

#include "agent/background_store.h"
#include "cluster/fleet.h"

namespace waypost {

// The drafts that nodes hold, under ids that are unique in the cluster. The node of a trial's
// first rank commits, once the others have handed their parts over.
class RemoteCheckpoints final : public PendingCheckpoints {
 public:
  // `store` is the controller's own.
  RemoteCheckpoints(const ExecutorContext& context, BackgroundStore& store)
      : context_(context), store_(store) {}

  // Takes the node's own id.
  std::uint64_t hold(const NodeHold& node, std::uint64_t handle);
  void join(std::uint64_t whole, std::uint64_t part, std::size_t rank) override;
  void discard(std::uint64_t handle) override;

  void write(command::WriteCheckpoint order);
  void on_handed_over(const Value& message);
  // Written or WriteFailed.
  void on_outcome(const Node& node, Event outcome);
  void on_lost(const Node& node);
  bool idle() const { return writes_.empty(); }

  // The node keeps an account, and perhaps a copy, of that checkpoint.
  void note_known(const Node& node, const std::string& directory, const std::string& name);
  void on_deleted(const command::DeleteCheckpoint& deletion, const Fleet& fleet);

 private:
  struct Piece {
    NodeHold node;
    std::uint64_t handle = 0;
    std::size_t rank = 0;
    std::string name;  // In the staging area, once it has been handed over.
  };
  struct Write {
    command::WriteCheckpoint order;
    std::vector<Piece> pieces;
    bool is_sent = false;
  };

  static void send_if_whole(Write& write);
  void fail(std::size_t trial, const std::string& message, bool interrupted);
  void recover(const command::WriteCheckpoint& order, const std::string& message);

  const ExecutorContext& context_;
  BackgroundStore& store_;
  std::uint64_t next_handle_ = 0;
  std::map<std::uint64_t, std::vector<Piece>> pending_checkpoints_;
  std::map<std::size_t, Write> writes_;  // By trial.
  std::map<std::pair<std::string, std::string>, std::set<std::size_t>> known_to_;
};

}  // namespace waypost
