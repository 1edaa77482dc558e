#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "experiment/experiment_directory.h"
#include "state/trial.h"

namespace waypost {

// A checkpoint that a search committed under its present name, as its manifest describes it.
struct StoredCheckpoint {
  TrialCheckpoint entry;
  Value about;
  bool is_tracked = false;  // It holds what `track` saves.
};

// Consecutive rows of a result.json that have one config, as the rows of a generation do.
struct StoredResults {
  Value config;                       // It has no tags.
  std::map<std::size_t, Value> rows;  // By iteration. There is at least one.
};

// Reads what the trials' directories hold, without the journal. Files that cannot be understood
// count as absent. The directory must outlive it. It is not thread-safe.
class StoredTrials {
 public:
  // Lists the trials' directories and the checkpoints in them.
  explicit StoredTrials(const ExperimentDirectory& directory);

  // Maps the name of each trial's directory to the sorted names of its checkpoints.
  const std::map<std::string, std::vector<std::string>>& listing() const { return listing_; }
  const std::vector<std::string>& checkpoint_names(const std::string& trial) const;
  // In these, `trial` is the name of a trial's directory.
  std::optional<StoredCheckpoint> checkpoint(const std::string& trial,
                                             const std::string& name) const;
  std::vector<StoredCheckpoint> checkpoints(const std::string& trial) const;
  std::vector<StoredResults> results(const std::string& trial) const;
  // Returns the config in params.json, which has no tags, or null.
  Value params(const std::string& trial) const;
  // Returns the id that the trial's checkpoints or results carry, if it has any.
  std::optional<std::string> trial_id(const std::string& trial) const;

 private:
  std::string contents(const std::string& trial, std::string_view name) const;

  const ExperimentDirectory& directory_;
  std::map<std::string, std::vector<std::string>> listing_;
};

// Call this when a journal has no facts. Throws kDamaged if trials have run all the same.
void refuse_if_journal_is_lost(const ExperimentDirectory& directory);

}  // namespace waypost
