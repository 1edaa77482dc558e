#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "store/store.h"

namespace waypost {

// What a replayed journal says about one series, which is the checkpoints of a trial or a manager.
// Each kind of journal fills this in from its own facts.
struct JournaledSeries {
  struct Checkpoint {
    std::string name;
    bool has_shared_files = false;
  };

  std::string directory;  // The directory that holds the checkpoints.
  std::vector<Checkpoint> committed;

  // The names of dropped checkpoints whose deletion may not have finished.
  std::vector<std::string> dropped;
  // Returns whether the dropped checkpoint is still at that path. The user may since have made a
  // directory of their own there, which must stay.
  std::function<bool(const std::string& path)> is_still_there;

  // The ids of checkpoints that may have been renamed into place without a fact to say so.
  std::vector<std::size_t> unjournaled;
  // Returns whether a manifest's `about` describes that checkpoint of this series.
  std::function<bool(std::size_t id, const Value& about)> is_ours;
};

struct RecoveredSeries {
  // The unjournaled checkpoints that are sound and durable, by id. The caller journals them.
  std::map<std::size_t, Commit> adopted;
  // The names of dropped checkpoints that remain, because of a reader's lease or of kDefer.
  std::vector<std::string> undeleted;
};

// Brings a store in line with its journal when a new owner takes over. The store must outlive it,
// and nothing else may write to the store meanwhile. It is not thread-safe.
class StoreRecovery {
 public:
  enum class Deletions : std::uint8_t {
    kFinish,
    kDefer,  // For an owner that deletes in the background, and must not hold up its caller.
  };
  struct Options {
    SweepScope sweep = SweepScope::kAllProcesses;
    Deletions deletions = Deletions::kFinish;
  };

  // Sweeps the staging area and the leases.
  StoreRecovery(Store& store, Options options);

  // Finishes the series' deletions, adopts its unjournaled checkpoints, and enters all its
  // checkpoints in the indexes of shared files and of the bucket's cache. Call it for each series.
  RecoveredSeries recover(const JournaledSeries& series);

 private:
  void index(const std::string& directory, const JournaledSeries::Checkpoint& checkpoint);

  Store& store_;
  Deletions deletions_;
};

}  // namespace waypost
