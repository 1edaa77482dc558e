#pragma once

#include <memory>
#include <set>

#include "control/controller.h"
#include "experiment/experiment_directory.h"
#include "store/store.h"

namespace waypost {

// An experiment that this process may change: its claimed journal, its store and its controller.
// The driver, a command sent to an experiment that is not running, and the simulator all take one
// through the same steps:
//
//   1. The constructor replays the journal, and adds what only the disk knows.
//   2. `open` recovers the store and makes the controller.
//   3. `append` journals the controller's facts, before the caller executes its commands.
//
// The directory and the clock must outlive it. It is not thread-safe, but see Journal and Store.
class OwnedExperiment {
 public:
  // `journal` is what directory.claim returned. A bucket's cache holds about `cache_bytes`.
  OwnedExperiment(const ExperimentDirectory& directory, Clock& clock,
                  std::unique_ptr<Journal> journal, std::uint64_t cache_bytes = UINT64_MAX);
  OwnedExperiment(const OwnedExperiment&) = delete;
  OwnedExperiment& operator=(const OwnedExperiment&) = delete;

  struct Opening {
    ControllerOptions controller;
    Ledger::Watcher watcher;          // Sees every new fact, beginning with those of the recovery.
    std::set<std::string> in_bucket;  // The cache paths of the checkpoints that the bucket has.
  };
  // Finishes the deletions and adopts the commits that a kill interrupted. Call it once.
  Controller& open(Opening opening, Now now);
  // Once this returns, the facts survive a kill. Journal::make_durable covers a power cut.
  void append(std::vector<Fact> facts);
  // Executes a deletion on the calling thread.
  void delete_checkpoint(const command::DeleteCheckpoint& deletion);
  // Gives up the ownership. After this, only the state and the controller may be read.
  void release() { journal_.reset(); }

  // The state stays at one address, before and after `open`.
  const std::shared_ptr<const ExperimentState>& state() const { return state_; }
  Journal& journal() { return *journal_; }
  Store& store() { return store_; }

 private:
  void follow_disk();
  void release_fallbacks(Controller& controller);

  const ExperimentDirectory& directory_;
  std::unique_ptr<Journal> journal_;
  Store store_;
  Ledger ledger_;  // `open` hands it to the controller.
  const std::shared_ptr<const ExperimentState> state_ = ledger_.shared_state();
  std::optional<Controller> controller_;
};

}  // namespace waypost
