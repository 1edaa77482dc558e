#pragma once

#include "agent/worker_process.h"
#include "control/messages.h"

// What passes between one rank of an attempt and the trial's group, which may be on another node.
namespace waypost {

class Rank {
 public:
  virtual ~Rank() = default;
  virtual void reply(const command::Reply& reply) = 0;
  virtual void answer_gather(const Value& values) = 0;
  virtual void kill() = 0;
};

class RankListener {
 public:
  virtual ~RankListener() = default;
  virtual void on_event(std::size_t rank, Event event) = 0;
  // The worker waits for the values of all ranks. `doing` completes "rank 1 ...".
  virtual void on_gather(std::size_t rank, std::string doing, Value value) = 0;
  // A "pulse" or a "profile", as the worker sent it.
  virtual void on_notice(std::size_t rank, const Value& message) = 0;
  virtual void on_output(std::size_t rank, Stream stream, std::string_view bytes) = 0;
};

// Whoever holds what ranks have saved, until it is written.
class PendingCheckpoints {
 public:
  virtual ~PendingCheckpoints() = default;
  // Makes one draft a part of another.
  virtual void join(std::uint64_t whole, std::uint64_t part, std::size_t rank) = 0;
  virtual void discard(std::uint64_t handle) = 0;
};

inline bool ends_attempt(const Event& event) {
  return std::holds_alternative<event::WorkerEnded>(event) ||
         std::holds_alternative<event::RestoreFailed>(event);
}

// Null if the request brings no checkpoint.
inline PendingCheckpointRef* pending_checkpoint_in(Event& request) {
  if (auto* snapshotted = std::get_if<event::Snapshotted>(&request)) return &snapshotted->pending;
  auto* reported = std::get_if<event::Reported>(&request);
  return reported != nullptr && reported->pending ? &*reported->pending : nullptr;
}

}  // namespace waypost
