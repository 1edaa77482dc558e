#pragma once

#include "base/clock.h"
#include "base/fail.h"
#include "store/staging.h"

namespace waypost {

// A directory in the staging area, through which the ranks of a job hand their parts of one
// checkpoint to rank 0 and learn what became of it. It needs no network, so it can all happen
// behind training.
class RankRendezvous {
 public:
  RankRendezvous(FileSystem& fs, Clock& clock, std::string directory, std::size_t rank,
                 std::size_t ranks)
      : fs_(&fs), clock_(&clock), directory_(std::move(directory)), rank_(rank), ranks_(ranks) {}

  bool is_host() const { return rank_ == 0; }

  // For rank 0. Throws if a rank has failed, or stays away.
  std::vector<PendingCheckpoint> await_parts() const;
  // For the others. The draft's state must be in its directory.
  void hand_in(const PendingCheckpoint& pending) const;
  // For the others: the checkpoint's name, once it is durable. Throws if it never will be.
  std::string await_commit() const;

  // For rank 0.
  void announce(const std::string& name) const;
  // For any rank whose share of the work has failed.
  void give_up(const Error& error) const;

 private:
  std::string file(std::string_view kind, std::size_t rank) const;
  void tell_all(const Value& outcome) const;
  void wait_for(std::size_t rank, const std::function<bool()>& has_answered) const;

  FileSystem* fs_;
  Clock* clock_;
  std::string directory_;
  std::size_t rank_;
  std::size_t ranks_;
};

}  // namespace waypost
