#include "experiment/owned_experiment.h"

#include "experiment/recovery.h"

namespace waypost {

OwnedExperiment::OwnedExperiment(const ExperimentDirectory& directory, Clock& clock,
                                 std::unique_ptr<Journal> journal, std::uint64_t cache_bytes)
    : directory_(directory),
      journal_(std::move(journal)),
      // Recovery adopts only a checkpoint that a fact has named, so a commit needs a durable
      // journal just as a deletion does.
      store_(directory.fs(), clock, directory.path(),
             {.before_commit = [this] { journal_->make_durable(); },
              .before_deletion = [this] { journal_->make_durable(); }}) {
  if (directory.bucket() != nullptr) store_.mirror_to(*directory.bucket(), cache_bytes);
  journal_->replay([this](Value record) {
    decode_facts(std::move(record), [this](const Fact& fact) { ledger_.replay(fact); });
  });
}

Controller& OwnedExperiment::open(Opening opening, Now now) {
  ledger_.watch(std::move(opening.watcher));
  for (fact::Committed& adopted : recover_store(directory_, store_, *state_, opening.in_bucket)) {
    ledger_.record(std::move(adopted));
  }
  return controller_.emplace(std::move(ledger_), std::move(opening.controller), now);
}

void OwnedExperiment::append(std::vector<Fact> facts) {
  for (Fact& fact : facts) journal_->append(encode_fact(std::move(fact)));
  journal_->flush();
}

void OwnedExperiment::delete_checkpoint(const command::DeleteCheckpoint& deletion) {
  store_.remove(join_path(directory_.trial_path(deletion.directory), deletion.name));
}

}  // namespace waypost
