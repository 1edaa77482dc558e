#pragma once

#include <optional>
#include <string>
#include <variant>

#include "elastic/goodput.h"
#include "schedule/scheduler.h"
#include "state/resources.h"
#include "store/footprint.h"

// What the controller hears from a node agent, and what it tells one.
namespace waypost {

// A checkpoint that the agent holds for the controller to have written or discarded.
struct PendingCheckpointRef {
  std::uint64_t handle = 0;
  Value cursor;            // The worker's place in its loop, which it gets back on a resume.
  bool in_memory = false;  // All of it is in a snapshot.
};

// A trial's error, for when Waypost rather than the trial's own code found the problem.
inline Value engine_failure(const Error& error) {
  return Value::Map{{"type", error.kind() == ErrorKind::kInvalid ? "UsageError" : "StorageError"},
                    {"module", "waypost"},
                    {"message", error.what()}};
}

namespace event {

// The worker waits for a Reply to each of these four.
struct Tracking {
  std::size_t trial = 0;
};

struct Reported {
  std::size_t trial = 0;
  Value metrics;
  double seconds = 0;
  std::int64_t pid = 0;
  bool tracked = false;
  std::optional<PendingCheckpointRef> pending;
  bool can_pause = false;
  bool signalled = false;  // Its process has been asked to end.
};

// A place in the trial's loop where its tracked state can be saved.
struct SavePoint {
  enum class Kind : std::uint8_t {
    kOptional,  // Between two steps. The controller decides whether to save.
    kRequired,  // The trial must save here, as at the end of its loop.
    kReturned,  // The trial's function has returned, and the state is final.
    kMidStep,   // Between two batches of a step. The trial saves here only in order to leave.
  };

  std::size_t trial = 0;
  std::size_t steps = 0;
  Kind kind = Kind::kOptional;
  bool scored = false;     // The latest result describes the state here.
  bool signalled = false;  // The worker's process has been asked to end.
  // Set by a worker that has a checkpoint period of its own, which replaces the search's.
  std::optional<bool> is_due;
};

// The answer to a Reply that said to save.
struct Snapshotted {
  std::size_t trial = 0;
  PendingCheckpointRef pending;
  double seconds = 0;
};

// It needs no answer.
struct Profiled {
  std::size_t trial = 0;
  JobProfile profile;
};

// Nor does this, which only a cluster's executor sends.
struct Placed {
  std::size_t trial = 0;
  std::string host;
  std::string address;
};

// The worker and all its processes are done with the trial's resources.
struct WorkerEnded {
  std::size_t trial = 0;
  Value error;            // Null if the function returned or stopped as told.
  bool killed = false;    // By a KillTrial.
  bool returned = false;  // The function ran to its end.
};

// Takes the place of WorkerEnded for a trial whose checkpoint failed verification.
struct RestoreFailed {
  std::size_t trial = 0;
  std::string message;
};

struct Written {
  std::size_t trial = 0;
  std::string name;
  Footprint footprint;
  double seconds = 0;
};

struct WriteFailed {
  std::size_t trial = 0;
  std::string message;
  bool interrupted = false;  // Its node was lost.
};

}  // namespace event

using Event = std::variant<event::Tracking, event::Reported, event::SavePoint, event::Snapshotted,
                           event::Profiled, event::Placed, event::WorkerEnded, event::RestoreFailed,
                           event::Written, event::WriteFailed>;

using EventSink = std::function<void(Event)>;

// Trials that would start if a cluster had more room.
struct Shortage {
  Demand each;
  std::size_t trials = 0;
  bool is_stuck = false;         // Nothing runs meanwhile.
  bool is_of_one_trial = false;  // Others may ask for less.
  bool is_stopping = false;      // No trial is to start any more.

  bool operator==(const Shortage&) const = default;
};

namespace command {

// What an attempt begins from: a checkpoint of its own trial, or of a donor.
struct Restore {
  std::string directory;  // The trial's, here and below.
  std::size_t checkpoint = 0;
  std::string name;  // Of its own directory. Empty while it is being written.
};

struct StartTrial {
  std::size_t trial = 0;
  std::string id;
  std::string name;
  std::string directory;
  Value config;
  Grant grant;
  std::uint32_t seed = 0;
  std::optional<Restore> restore;
  bool from_memory = false;  // If the snapshot has lasted.
  bool config_changed = false;
  std::optional<std::size_t> extended_to;
  std::size_t rescale_count = 0;
  bool has_run_before = false;
};

// The draft of a trial that pauses. Its memory is worth keeping until something else needs it.
struct KeepSnapshot {
  std::string directory;
  std::size_t checkpoint = 0;
  PendingCheckpointRef pending;
};

struct Reply {
  std::size_t trial = 0;
  Decision decision = Decision::kContinue;
  bool save = false;
  std::optional<Error> error;  // For the worker to raise.
};

struct KillTrial {
  std::size_t trial = 0;
};

// A trial has at most one of these outstanding, so its checkpoints commit in order.
struct WriteCheckpoint {
  std::size_t trial = 0;
  std::string directory;
  std::size_t checkpoint = 0;
  std::uint64_t handle = 0;
  Value about;
};

struct DiscardCheckpoint {
  std::uint64_t handle = 0;
};

// To be carried out only once the facts so far are durable.
struct DeleteCheckpoint {
  std::string directory;
  std::string name;
};

struct RecordError {
  std::string directory;
  Value error;
};

}  // namespace command

using Command =
    std::variant<command::StartTrial, command::KeepSnapshot, command::Reply, command::KillTrial,
                 command::WriteCheckpoint, command::DiscardCheckpoint, command::DeleteCheckpoint,
                 command::RecordError>;

}  // namespace waypost
