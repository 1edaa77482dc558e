#include "manager/rank_rendezvous.h"

#include <algorithm>

#include "base/json.h"
#include "fs/files.h"
#include "fs/nfs.h"
#include "os/process_identity.h"

namespace waypost {
namespace {

constexpr double kTimeoutSeconds = 1800;
constexpr double kShortestPollSeconds = 0.001;
constexpr double kLongestPollSeconds = 0.1;
constexpr double kLongestCheckSeconds = 2;
constexpr std::uint64_t kMaxMessageFileBytes = 1U << 20U;

}  // namespace

std::string RankRendezvous::file(std::string_view kind, std::size_t rank) const {
  return join_path(directory_, text("{}-{}", kind, rank));
}

void RankRendezvous::arrive() const {
  // If the directory is missing, the wait says so.
  error_of([this] {
    replace_file(*fs_, file("process", rank_), to_json(ProcessIdentity::current().to_value()),
                 Durability::kCached);
  });
}

bool RankRendezvous::has_died(std::size_t rank) const {
  const std::optional<std::string> json =
      read_file(*fs_, file("process", rank), kMaxMessageFileBytes);
  return json &&
         ProcessIdentity::from_value(parse_json(*json)).liveness(ProcessIdentity::current()) ==
             Liveness::kDead;
}

void RankRendezvous::wait_for(std::size_t rank, const std::function<bool()>& has_answered) const {
  DirectoryRefresher refresher(*fs_, directory_);
  double check_due = 0;
  for (const double began = clock_->steady(); !has_answered();) {
    const double waited = clock_->steady() - began;
    // On a network filesystem these checks cost the server more than the look for the answer.
    if (waited >= check_due) {
      check_due = waited + std::clamp(waited / 4, kLongestPollSeconds, kLongestCheckSeconds);
      if (!exists(*fs_, directory_)) {
        fail(ErrorKind::kStorage, "Rank {} cannot see {}. All ranks need one shared directory.",
             rank_, directory_);
      }
      if (has_died(rank)) {
        if (has_answered()) return;
        fail(ErrorKind::kStorage, "Rank {} has died before finishing its part of the save.", rank);
      }
    }
    if (waited > kTimeoutSeconds) {
      fail(ErrorKind::kStorage, "Rank {} has not finished its part of the save after {:g} s.", rank,
           kTimeoutSeconds);
    }
    refresher.poll(waited);
    clock_->sleep(std::clamp(waited / 20, kShortestPollSeconds, kLongestPollSeconds));
  }
}

std::vector<PendingCheckpoint> RankRendezvous::await_parts() const {
  std::vector<PendingCheckpoint> parts;
  for (std::size_t rank = 1; rank < ranks_; ++rank) {
    wait_for(rank, [&] {
      if (const auto problem = read_file(*fs_, file("failure", rank), kMaxMessageFileBytes)) {
        fail(ErrorKind::kStorage, "Rank {} could not save its part. {}", rank, *problem);
      }
      return exists(*fs_, file("part", rank));
    });
    parts.push_back({.staged_directory = file("part", rank), .streamed = true, .rank = rank});
  }
  return parts;
}

void RankRendezvous::submit_part(const PendingCheckpoint& pending) const {
  fs_->replace(pending.staged_directory, file("part", rank_));
}

std::string RankRendezvous::await_commit() const {
  std::optional<std::string> receipt;
  wait_for(0, [&] {
    receipt = read_file(*fs_, file("receipt", rank_), kMaxMessageFileBytes);
    return receipt.has_value();
  });
  leave();
  const Value outcome = parse_json(*receipt);
  if (outcome["name"].is_null()) fail(ErrorKind::kStorage, "{}", outcome.at("error").string());
  return outcome["name"].string();
}

// Removing the directory succeeds only for the last rank to leave, which finds it empty.
void RankRendezvous::leave() const {
  error_of([&] {
    fs_->remove(file("receipt", rank_));
    fs_->remove(file("process", rank_));
    fs_->remove(directory_);
  });
}

// Rank 0 has a receipt too, and takes it last. A quick rank would otherwise find the directory
// empty, and remove it before the others had theirs.
void RankRendezvous::write_receipts(const Value& outcome) const {
  for (std::size_t rank = 0; rank < ranks_; ++rank) {
    error_of(
        [&] { replace_file(*fs_, file("receipt", rank), to_json(outcome), Durability::kCached); });
  }
  leave();
}

void RankRendezvous::announce_commit(const std::string& name) const {
  write_receipts(Value::Map{{"name", name}});
}

void RankRendezvous::announce_failure(const Error& error) const {
  if (is_rank_zero()) {
    write_receipts(Value::Map{{"error", error.what()}});
  } else {
    error_of(
        [&] { replace_file(*fs_, file("failure", rank_), error.what(), Durability::kCached); });
  }
}

}  // namespace waypost
