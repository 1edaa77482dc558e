#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "control/trial_source.h"
#include "experiment/stored_trials.h"

namespace waypost {

// Records the facts that a journal lacks, from what the trials' directories hold: the trials
// themselves, their generations and their results. The ledger must have been opened. It and the
// stored trials must outlive this object. It is not thread-safe.
class Backfill {
 public:
  Backfill(Ledger& ledger, const StoredTrials& stored) : ledger_(ledger), stored_(stored) {}

  // Maps the index of each trial that only the disk knows to the name of its directory.
  std::map<std::size_t, std::string> unknown_trials() const;
  // Creates trials until there are `count`.
  void create_trials(std::size_t count);
  // Brings the trial to that generation, so that its next result follows that iteration.
  void reach(const Trial& trial, std::size_t generation, std::size_t iteration);
  // Adds the results of the trial's generation that follow its last.
  void add_later_results(const Trial& trial);
  // Returns the trial's checkpoint of that id, if its directory has one.
  const StoredCheckpoint* stored_checkpoint(const Trial& trial, std::size_t id);
  // Brings the trial to the checkpoint's iteration, unless it has been there.
  void catch_up_with(const Trial& trial, const TrialCheckpoint& checkpoint);
  // Records a checkpoint as committed. The trial must have a place for it, and none unwritten.
  void list_checkpoint(const Trial& trial, const TrialCheckpoint& checkpoint);
  // Notes that the trial's next generation is a clone's, but is recorded without its donor.
  void note_lost_donor(std::size_t trial) { lost_donors_.push_back(trial); }
  // Returns whether a manifest says that the checkpoint is this trial's.
  bool is_own(const Trial& trial, const StoredCheckpoint& checkpoint) const;
  // Ends the unfinished trials whose configs are known only roughly, and tells the user what was
  // rebuilt and what was lost. Call it last.
  void finish();

 private:
  struct Remains {
    std::vector<StoredCheckpoint> checkpoints;
    std::vector<StoredResults> results;

    const StoredCheckpoint* first_from(std::size_t generation) const;
  };

  const Remains& remains(const std::string& id, const std::string& directory,
                         std::size_t known_generation);
  const Remains& remains(const Trial& trial) {
    return remains(trial.id, trial.directory, trial.generation());
  }
  void create_trial(const std::string& directory);
  Value redraw();
  const StoredResults* results_of(const Trial& trial, std::size_t generation);
  void begin_next_generation(const Trial& trial);
  void add_results(const Trial& trial, std::size_t through);
  void add_result(const Trial& trial, std::size_t iteration, Value row, bool is_last);
  void let_go_on(const Trial& trial);

  Ledger& ledger_;
  const StoredTrials& stored_;
  std::optional<TrialSource> source_;
  std::optional<std::map<std::size_t, std::string>> unknown_;
  std::map<std::string, Remains> remains_;  // By directory.
  std::vector<std::size_t> inexact_;        // Trials that must not train with their configs.
  std::vector<std::size_t> redrawn_;        // Trials whose configs no file confirms.
  std::size_t added_results_ = 0;
  std::size_t lost_results_ = 0;
  std::vector<std::size_t> lost_donors_;  // It has a trial's index for each of its clonings.
};

// Returns the iteration of the last result of the trial's generation, or else of its start.
std::size_t last_known_iteration(const Trial& trial);

std::string starts_over_notice(const Trial& clone);

}  // namespace waypost
