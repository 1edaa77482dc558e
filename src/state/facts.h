#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>

#include "base/value.h"
#include "schedule/scheduler.h"
#include "store/footprint.h"

// The facts that the journal records. Everything else about an experiment is derived from them.
// A fact is a plain value, and `trial` is always a trial's index.
namespace waypost::fact {

// A driver has taken over. Whatever ran before has ended, and pending checkpoints are lost.
struct Opened {
  double time = 0;
  std::string host;
  std::string address;
  Value settings;
};

// The driver has ended. Running trials stop, and pending checkpoints are lost.
struct Closed {
  double time = 0;
};

// A new trial has been drawn from the space.
struct Created {
  std::size_t trial = 0;
  Value config;
  Value name;       // It is null unless the user's trial_name_creator chose it.
  Value directory;  // It is null unless the user's trial_dirname_creator chose it.
};

// An attempt has begun, from `checkpoint` or else from the start of the trial's generation.
struct Started {
  std::size_t trial = 0;
  double time = 0;
  std::optional<std::size_t> checkpoint;
  Value resources;                     // What each rank gets.
  std::optional<std::size_t> workers;  // It is empty for a trial that has no ranks.
};

// The attempt's first rank runs on this node of a cluster.
struct Placed {
  std::size_t trial = 0;
  std::string host;
  std::string address;
};

// The trial has called `track`, so it saves when it is told to.
struct Tracking {
  std::size_t trial = 0;
};

// The trial has reported a result. The fact includes the decision on it, and its checkpoint's id.
struct Reported {
  std::size_t trial = 0;
  std::size_t generation = 0;
  std::size_t iteration = 0;
  double time = 0;
  double seconds = 0;
  std::int64_t pid = 0;
  Value metrics;
  Decision decision = Decision::kContinue;
  std::optional<std::size_t> checkpoint;
  bool can_pause = false;
  Value advice;  // What the user's own policies answered. See SearchHooks::decide.
  Value reason;  // Why the decision is to stop. See stop_reason.h.
};

// The trial is saving a checkpoint that no result named, or updates one that a result did name.
struct Saving {
  std::size_t trial = 0;
  std::size_t checkpoint = 0;
  bool scored = false;  // The trial's latest result describes the checkpoint.
  bool final = false;   // The trial's function has returned.
};

// A checkpoint that the journal did not list has been found on disk. A Committed follows.
struct Found {
  std::size_t trial = 0;
  std::size_t checkpoint = 0;
  std::size_t generation = 0;
  std::size_t iteration = 0;
  bool scored = false;  // As in Saving.
  bool final = false;
};

// The trial's next result follows this iteration. The results on the way there are lost.
struct Skipped {
  std::size_t trial = 0;
  std::size_t iteration = 0;
};

// A checkpoint is durable, in the directory `name`.
struct Committed {
  std::size_t trial = 0;
  std::size_t checkpoint = 0;
  std::string name;
  Footprint footprint;
};

enum class DropReason : std::uint8_t {
  kRetention,   // The checkpoint's directory is to be deleted.
  kSuperseded,  // The checkpoint was never written, since retention would have deleted it.
  kUnsaved,     // The checkpoint's write failed, or its worker ended first.
  kDamaged,     // The checkpoint's directory is left for inspection.
  kMissing,     // The checkpoint's directory was not there when the experiment was opened.
};

// The trial no longer has this checkpoint.
struct Dropped {
  std::size_t trial = 0;
  std::size_t checkpoint = 0;
  DropReason reason = DropReason::kRetention;
};

// The trial's function has returned or been stopped. The trial terminates once its checkpoints are
// committed.
struct Finished {
  std::size_t trial = 0;
};

// An attempt has failed. The trial ends with the error, unless `retry` is set.
struct Failed {
  std::size_t trial = 0;
  Value error;  // It has at least "type" and "message".
  bool retry = false;
  bool counted = true;  // The failure counts against max_failures.
};

// The user has asked for a failed trial to run again.
struct Reopened {
  std::size_t trial = 0;
  bool from_scratch = false;
  Value resources;  // Null leaves the trial's resources as they are.
};

// The trial's worker has exited as it was told to, and the trial is not finished.
struct Suspended {
  std::size_t trial = 0;
};

// A trial that the scheduler or the user paused may go on.
struct Resumed {
  std::size_t trial = 0;
};

// The user's own scheduler has picked the trial to run, until it next pauses.
struct Chosen {
  std::size_t trial = 0;
};

// The trial gets another allocation from its next save point or start. An empty field leaves its
// setting as it is.
struct Rescaled {
  std::size_t trial = 0;
  std::optional<std::size_t> workers;
  Value resources;
  Value by_hand;  // While it is true, no scheduler changes the number of workers.
};

// The user has paused the trial. It saves, and then waits whatever the scheduler says.
struct Held {
  std::size_t trial = 0;
};

// The trial is to end at its current iteration. The user stops any trial this way, and the
// scheduler stops a paused one.
struct Stopped {
  std::size_t trial = 0;
  Value reason;  // See stop_reason.h.
};

// The trial begins a new generation, from a donor's checkpoint or else from scratch. An index past
// the last trial's creates a trial.
struct Cloned {
  std::size_t trial = 0;
  std::optional<std::size_t> donor;
  std::optional<std::size_t> checkpoint;
  Value config;
  // The trial whose seed the clone's set-up code gets, so that it builds what its donor built.
  // Without it the clone has its own seed, and goes on with its donor's random states.
  std::optional<std::size_t> seed_of;
};

// The trial is to run up to this iteration, whatever the scheduler and the `stop` setting say.
struct Extended {
  std::size_t trial = 0;
  std::size_t iteration = 0;
};

// The user has pinned or unpinned a checkpoint.
struct Pinned {
  std::size_t trial = 0;
  std::size_t checkpoint = 0;
  bool pinned = true;
};

// The scheduler has decided among a group of trials that waited for each other.
struct Advanced {
  std::size_t group = 0;
};

// The user has changed how new trials are made. An empty field leaves its setting as it is.
struct Amended {
  std::optional<std::size_t> num_samples;
  Value space;
  Value admitting;  // Whether new trials are made at all.
};

// A command from another process has been carried out. The facts that it led to are inside this
// one, so that the journal has either all of them or none.
struct Commanded {
  std::string id;
  Value answer;
  Value facts = Value::List();
};

}  // namespace waypost::fact

namespace waypost {

using Fact = std::variant<fact::Opened, fact::Closed, fact::Created, fact::Started, fact::Tracking,
                          fact::Reported, fact::Saving, fact::Committed, fact::Dropped,
                          fact::Finished, fact::Failed, fact::Reopened, fact::Suspended,
                          fact::Resumed, fact::Held, fact::Stopped, fact::Cloned, fact::Extended,
                          fact::Pinned, fact::Advanced, fact::Amended, fact::Commanded,
                          fact::Chosen, fact::Rescaled, fact::Placed, fact::Found, fact::Skipped>;

std::string_view decision_name(Decision decision);
Decision parse_decision(const std::string& name);

Value encode_fact(Fact fact);
// Passes on the facts inside a record, then the record's own. Throws kUnsupported for a kind of
// fact that this release does not know.
void decode_facts(Value record, const std::function<void(const Fact&)>& visit);

}  // namespace waypost
