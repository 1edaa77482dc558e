#pragma once

#include <optional>
#include <string>
#include <variant>

#include "elastic/goodput.h"
#include "schedule/scheduler.h"
#include "state/resources.h"
#include "store/footprint.h"

// The events that the controller receives from a node agent, and the commands that it sends to one.
namespace waypost {

// Refers to a checkpoint that an agent holds until the controller has it written or discarded.
struct PendingCheckpointRef {
  std::uint64_t handle = 0;
  Value cursor;            // The worker's place in its loop, which it gets back on a resume.
  bool in_memory = false;  // The whole checkpoint is in a snapshot.
};

// A trial's error, for when Waypost rather than the trial's own code found the problem.
inline Value engine_failure(const Error& error) {
  return Value::Map{{"type", error.kind() == ErrorKind::kInvalid ? "UsageError" : "StorageError"},
                    {"module", "waypost"},
                    {"message", error.what()}};
}

namespace event {

// The trial has called tune.track. Its worker waits for a Reply.
struct Tracking {
  std::size_t trial = 0;
};

// The trial has a result. Its worker waits for a Reply.
struct Reported {
  std::size_t trial = 0;
  Value metrics;
  double seconds = 0;
  std::int64_t pid = 0;
  bool tracked = false;  // The controller may ask for a save at the next save point.
  std::optional<PendingCheckpointRef> pending;  // The checkpoint that came with the result.
  bool can_pause = false;                       // The trial could go on from here in a new process.
  bool signalled = false;                       // The worker's process has been asked to end.
};

// A place in the trial's loop where its tracked state can be saved. The worker waits for a Reply.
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

// The worker has saved, as a Reply told it to, and waits for another Reply.
struct Snapshotted {
  std::size_t trial = 0;
  PendingCheckpointRef pending;
  double seconds = 0;
};

// The trial has measured its own speed. Its worker does not wait.
struct Profiled {
  std::size_t trial = 0;
  JobProfile profile;
};

// The trial has a warning for the user, who sees each topic once. Its worker does not wait.
struct Warned {
  std::size_t trial = 0;
  std::string topic;
  std::string message;
};

// Says on which machine the trial runs. Only a cluster's executor sends it.
struct Placed {
  std::size_t trial = 0;
  std::string host;
  std::string address;
  std::size_t nodes = 1;  // How many machines its ranks are on. Rank 0 is on `host`.
};

// The worker and all its processes are done with the trial's resources.
struct WorkerEnded {
  std::size_t trial = 0;
  Value error;            // Null if the function returned or stopped as told.
  bool killed = false;    // A KillTrial ended it.
  bool returned = false;  // The function ran to its end.
};

// Takes the place of WorkerEnded for a trial whose checkpoint failed verification.
struct RestoreFailed {
  std::size_t trial = 0;
  std::string message;
};

// The checkpoint of a WriteCheckpoint is durable, in the directory `name`.
struct Written {
  std::size_t trial = 0;
  std::string name;
  Footprint footprint;
  double seconds = 0;
};

struct WriteFailed {
  std::size_t trial = 0;
  std::string message;
  bool interrupted = false;  // The node that was writing was lost.
};

}  // namespace event

using Event = std::variant<event::Tracking, event::Reported, event::SavePoint, event::Snapshotted,
                           event::Profiled, event::Warned, event::Placed, event::WorkerEnded,
                           event::RestoreFailed, event::Written, event::WriteFailed>;

inline std::size_t trial_of(const Event& event) {
  return std::visit([](const auto& any) { return any.trial; }, event);
}

using EventSink = std::function<void(Event)>;

// Trials that would start if a cluster had more nodes.
struct Shortage {
  Demand each;
  std::size_t trials = 0;
  bool is_stuck = false;         // Nothing runs meanwhile.
  bool is_of_one_trial = false;  // `each` is one trial's own demand, and others may ask for less.
  bool is_stopping = false;      // No trial is to start any more.

  bool operator==(const Shortage&) const = default;
};

// In every command, `directory` is the name of a trial's directory.
namespace command {

// What an attempt begins from: a checkpoint of its own trial, or of a donor.
struct Restore {
  std::string directory;
  std::size_t checkpoint = 0;
  std::string name;  // The checkpoint's directory name. It is empty until the write has finished.
};

struct StartTrial {
  std::size_t trial = 0;
  std::string id;
  std::string name;
  std::string directory;
  Value config;
  Grant grant;
  std::uint32_t seed = 0;  // The seed of the trial's set-up code.
  // A clone that starts from its donor's checkpoint switches to this seed at its first step.
  std::optional<std::uint32_t> training_seed;
  std::optional<Restore> restore;
  bool from_memory = false;  // The trial may resume from its snapshot, if the agent still has it.
  bool config_changed = false;
  std::optional<std::size_t> extended_to;
  std::size_t rescale_count = 0;
  bool has_run_before = false;
};

// Asks the agent to keep a pausing trial's snapshot until something else needs the memory.
struct KeepSnapshot {
  std::string directory;
  std::size_t checkpoint = 0;
  PendingCheckpointRef pending;
};

struct Reply {
  std::size_t trial = 0;
  Decision decision = Decision::kContinue;
  bool save = false;
  std::optional<Error> error;  // The worker raises it in the trial's code.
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

// The deletion must wait until the facts so far are durable.
struct DeleteCheckpoint {
  std::string directory;
  std::string name;
};

// Appends the error to the trial's error.txt.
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
