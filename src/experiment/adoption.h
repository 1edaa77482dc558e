#pragma once

#include "experiment/backfill.h"
#include "store/store.h"

namespace waypost {

// How much of the disk is held against the journal.
enum class Scrutiny : std::uint8_t {
  // Names are compared, and checkpoints are read only if the names disagree by more than a kill
  // explains.
  kNames,
  // Every checkpoint is verified, and every result file is read.
  kEverything,
};

// Makes a replayed ledger agree with the disk, which in a copy of a live experiment may be older or
// newer than the journal, trial by trial. It adopts each sound checkpoint that the journal does not
// list, and drops each listed one that is missing or damaged. It deletes nothing. Returns the
// checkpoints that it adopted, each as a trial's index and an id.
std::set<std::pair<std::size_t, std::size_t>> adopt_disk(Ledger& ledger,
                                                         const ExperimentDirectory& directory,
                                                         const StoredTrials& stored, Store& store,
                                                         Backfill& backfill, Scrutiny scrutiny);

}  // namespace waypost
