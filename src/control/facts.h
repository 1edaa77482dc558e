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
};

struct Started {
  std::size_t trial = 0;
  double time = 0;
  std::optional<std::size_t> checkpoint;
  Value resources;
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
};

}  // namespace waypost::fact

namespace waypost {

using Fact = std::variant<fact::Opened, fact::Closed, fact::Created, fact::Started, fact::Tracking,
                          fact::Reported, fact::Saving, fact::Committed, fact::Dropped,
                          fact::Finished, fact::Failed, fact::Reopened>;

Value encode_fact(Fact fact);
// Throws kUnsupported for a kind of fact that this release does not know.
Fact decode_fact(Value record);

}  // namespace waypost
