#pragma once

#include <optional>
#include <string>
#include <variant>

#include "base/value.h"
#include "schedule/scheduler.h"
#include "store/footprint.h"

// What the journal records. Everything else about an experiment is derived from these.
namespace waypost::fact {

// A controller took over. Whatever ran before has ended, and unwritten checkpoints are gone.
struct Opened {
  double time = 0;
  std::string host;
  std::string address;
  Value settings;
};

struct Closed {
  double time = 0;
};

struct Created {
  std::size_t trial = 0;
  Value config;
  Value name;  // These two are null unless the user's functions chose them.
  Value directory;
};

struct Started {
  std::size_t trial = 0;
  double time = 0;
  std::optional<std::size_t> checkpoint;
  Value resources;                     // Of each rank.
  std::optional<std::size_t> workers;  // Empty for a trial that has no ranks.
};

// On a cluster: where the attempt's first rank runs.
struct Placed {
  std::size_t trial = 0;
  std::string host;
  std::string address;
};

// The trial called `track`, so it saves when told to.
struct Tracking {
  std::size_t trial = 0;
};

// A result, its decision and the checkpoint that goes with it.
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
  Value advice;  // What the user's own policies said: see SearchHooks::judge.
};

// A checkpoint that no result asked for, or a last word on one that a result did.
struct Saving {
  std::size_t trial = 0;
  std::size_t checkpoint = 0;
  bool scored = false;  // The trial's latest result describes it.
  bool final = false;   // The function has returned.
};

struct Committed {
  std::size_t trial = 0;
  std::size_t checkpoint = 0;
  std::string name;
  Footprint footprint;
};

enum class DropReason : std::uint8_t {
  kRetention,   // Its directory is to be deleted.
  kSuperseded,  // Never written, since retention would have deleted it.
  kUnsaved,     // Its write failed, or its worker ended first.
  kDamaged,     // Its directory is left for inspection.
};

struct Dropped {
  std::size_t trial = 0;
  std::size_t checkpoint = 0;
  DropReason reason = DropReason::kRetention;
};

// The function returned or was stopped. The trial is finished once its checkpoints are committed.
struct Finished {
  std::size_t trial = 0;
};

struct Failed {
  std::size_t trial = 0;
  Value error;  // {"type", "message", ...}
  bool retry = false;
  bool counted = true;  // Against max_failures.
};

// The user asked for a failed trial to run again.
struct Reopened {
  std::size_t trial = 0;
  bool from_scratch = false;
  Value resources;  // Null for those of the search.
};

// Its worker has left as it was told, and the trial is not finished.
struct Suspended {
  std::size_t trial = 0;
};

// A trial that the policy paused, or the user held back, may go on.
struct Resumed {
  std::size_t trial = 0;
};

// The user's own scheduler picked it to run, until it next pauses.
struct Chosen {
  std::size_t trial = 0;
};

// It is to have another allocation, from its next save point or start. Empty fields stay.
struct Rescaled {
  std::size_t trial = 0;
  std::optional<std::size_t> workers;
  Value resources;
  Value by_hand;  // While true, no scheduler changes the number of workers.
};

// The user paused it: it saves, and waits whatever the policy says.
struct Held {
  std::size_t trial = 0;
};

// It is to end where it is, by the user's wish, or by the policy's while it is paused.
struct Stopped {
  std::size_t trial = 0;
};

// A new generation, from a donor's checkpoint or else from scratch. A trial past the last is new.
struct Cloned {
  std::size_t trial = 0;
  std::optional<std::size_t> donor;
  std::optional<std::size_t> checkpoint;
  Value config;
};

// The trial runs up to this iteration, and neither the policy nor `stop` has a say.
struct Extended {
  std::size_t trial = 0;
  std::size_t iteration = 0;
};

struct Pinned {
  std::size_t trial = 0;
  std::size_t checkpoint = 0;
  bool pinned = true;
};

// The policy has decided among a group of trials that waited for each other.
struct Advanced {
  std::size_t group = 0;
};

// Changes how new trials are made. Empty fields stay as they were.
struct Amended {
  std::optional<std::size_t> num_samples;
  Value space;
  Value admitting;  // Whether any are.
};

// A command from another process and the facts that it led to, which so happen all or not at all.
struct Commanded {
  std::string id;
  Value answer;
  Value facts = Value::List();
};

}  // namespace waypost::fact

namespace waypost {

using Fact =
    std::variant<fact::Opened, fact::Closed, fact::Created, fact::Started, fact::Tracking,
                 fact::Reported, fact::Saving, fact::Committed, fact::Dropped, fact::Finished,
                 fact::Failed, fact::Reopened, fact::Suspended, fact::Resumed, fact::Held,
                 fact::Stopped, fact::Cloned, fact::Extended, fact::Pinned, fact::Advanced,
                 fact::Amended, fact::Commanded, fact::Chosen, fact::Rescaled, fact::Placed>;

std::string_view decision_name(Decision decision);
Decision parse_decision(const std::string& name);

Value encode_fact(Fact fact);
// Passes on the facts inside a record, then the record's own. Throws kUnsupported for a kind of
// fact that this release does not know.
void decode_facts(Value record, const std::function<void(const Fact&)>& visit);

}  // namespace waypost
