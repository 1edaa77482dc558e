#pragma once

#include "base/clock.h"
#include "base/fail.h"
#include "store/staging.h"

namespace waypost {

// A directory in the staging area, through which the ranks of a job hand their parts of one
// checkpoint to rank 0 and learn the outcome. It needs no network, so it works in the background
// while training goes on. Each rank has its own object, which is thread-safe. The filesystem and
// the clock must outlive it.
class RankRendezvous {
 public:
  RankRendezvous(FileSystem& fs, Clock& clock, std::string directory, std::size_t rank,
                 std::size_t ranks)
      : fs_(&fs), clock_(&clock), directory_(std::move(directory)), rank_(rank), ranks_(ranks) {}

  bool is_rank_zero() const { return rank_ == 0; }

  // Says which process this rank is, so that the ranks on its machine need not wait if it dies.
  void arrive() const;

  // Rank 0 calls this to wait for the other ranks' parts. Throws if a rank fails or times out.
  std::vector<PendingCheckpoint> await_parts() const;
  // Each other rank calls this to submit its part, whose state must be in its staged directory.
  void submit_part(const PendingCheckpoint& pending) const;
  // Each other rank calls this to wait until the checkpoint is durable. Returns the checkpoint's
  // name, or throws if the save has failed.
  std::string await_commit() const;

  // Rank 0 calls this to tell the other ranks the committed checkpoint's name.
  void announce_commit(const std::string& name) const;
  // Any rank calls this when its part of the save has failed.
  void announce_failure(const Error& error) const;

 private:
  std::string file(std::string_view kind, std::size_t rank) const;
  void write_receipts(const Value& outcome) const;
  void leave() const;
  bool has_died(std::size_t rank) const;
  void wait_for(std::size_t rank, const std::function<bool()>& has_answered) const;

  FileSystem* fs_;
  Clock* clock_;
  std::string directory_;
  std::size_t rank_;
  std::size_t ranks_;
};

}  // namespace waypost
