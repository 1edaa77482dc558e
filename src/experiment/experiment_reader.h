#pragma once

#include <functional>
#include <optional>
#include <string>

#include "experiment/experiment_directory.h"
#include "journal/reader.h"

namespace waypost {

// Follows an experiment without owning it. Each refresh passes on only the facts that are new, and
// leaves the caller with what a first read would give it at that moment. When no owner is alive,
// the facts end with a `closed`, even if the last owner died before it wrote one.
//
// The directory must outlive the reader. Only one thread at a time may use a reader.
class ExperimentReader {
 public:
  struct Handlers {
    // Forgets all facts. It is called before the first one, and again whenever the reader has to
    // start over, as when a new owner has cut off facts or the experiment has been replaced.
    std::function<void()> reset;
    std::function<void(const Fact&)> apply;
    // Sees each record before it is parsed, if it is set. It returns true if it has dealt with the
    // record, which then does not reach `apply`.
    std::function<bool(const JournalRecord&)> intercept;
  };

  ExperimentReader(const ExperimentDirectory& directory, Handlers handlers)
      : directory_(directory), handlers_(std::move(handlers)) {}

  // Throws if there is no experiment or its journal cannot be read. It may be called again then.
  void refresh();
  // Makes the next refresh start over. Call it if what was built from the facts has become invalid.
  void invalidate() { ending_ = Ending::kInvalid; }

  // Whether the experiment had a live owner at the last refresh.
  bool is_live() const { return is_live_; }
  // A number that rises whenever a handler is called.
  std::uint64_t revision() const { return revision_; }

 private:
  // What the facts that the handlers have been given end with.
  enum class Ending : std::uint8_t {
    kInvalid,        // The handlers have not been reset yet, or one of them has thrown.
    kNoFacts,        // The handlers have been reset, and given nothing since.
    kOpenSession,    // The last owner has not written its `closed`.
    kClosed,         // The last fact is the owner's own `closed`.
    kPresumedClosed  // The last fact is a `closed` that the journal does not have.
  };

  bool read_new_facts();
  void pass_on(const JournalRecord& record);

  const ExperimentDirectory& directory_;
  Handlers handlers_;
  std::optional<JournalReader> journal_;
  std::string experiment_id_;
  Ending ending_ = Ending::kInvalid;
  bool is_live_ = false;
  std::uint64_t revision_ = 0;
};

// Throws unless `directory` holds an experiment that has at least one fact. It reads no further.
void require_experiment(const ExperimentDirectory& directory);

}  // namespace waypost
