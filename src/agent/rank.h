#pragma once

#include "agent/worker_process.h"
#include "control/messages.h"

// The interfaces between one rank of an attempt and its TrialGroup, which may be on another node.
// All their calls are made on the event loop's thread.
namespace waypost {

// One rank, as its group controls it. The group shares ownership of it.
class Rank {
 public:
  virtual ~Rank() = default;
  virtual void reply(const command::Reply& reply) = 0;
  virtual void answer_gather(const Value& values) = 0;
  virtual void kill() = 0;
};

// Receives what the ranks of an attempt send. It must exist until all of them have ended.
class RankListener {
 public:
  virtual ~RankListener() = default;
  virtual void on_event(std::size_t rank, Event event) = 0;
  // The worker is waiting for the values of all ranks. `activity` completes a sentence such as
  // "Rank 1 ...", for error messages.
  virtual void on_gather(std::size_t rank, std::string activity, Value value) = 0;
  // Receives a message that needs no answer: a "pulse", which is a heartbeat, or a "profile".
  virtual void on_notification(std::size_t rank, const Value& message) = 0;
  virtual void on_output(std::size_t rank, Stream stream, std::string_view bytes) = 0;
};

// Holds the checkpoints that ranks have saved, by handle, until they are written or discarded.
class PendingCheckpoints {
 public:
  virtual ~PendingCheckpoints() = default;
  // Moves the pending checkpoint `part` into `whole`, as the part of that rank.
  virtual void join(std::uint64_t whole, std::uint64_t part, std::size_t rank) = 0;
  virtual void discard(std::uint64_t handle) = 0;
};

inline bool ends_attempt(const Event& event) {
  return std::holds_alternative<event::WorkerEnded>(event) ||
         std::holds_alternative<event::RestoreFailed>(event);
}

// Returns null if the request carries no checkpoint.
inline PendingCheckpointRef* pending_checkpoint_in(Event& request) {
  if (auto* snapshotted = std::get_if<event::Snapshotted>(&request)) return &snapshotted->pending;
  auto* reported = std::get_if<event::Reported>(&request);
  return reported != nullptr && reported->pending ? &*reported->pending : nullptr;
}

}  // namespace waypost
