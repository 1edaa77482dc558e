#include "experiment/owned_experiment.h"

#include "control/collection.h"
#include "experiment/adoption.h"
#include "experiment/recovery.h"
#include "experiment/settings_copy.h"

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
  if (state_->opened()) {
    follow_disk();
  } else {
    refuse_if_journal_is_lost(directory);
  }
}

// The facts are journaled at once, so that callbacks and policies meet them as history.
void OwnedExperiment::follow_disk() {
  const StoredTrials stored(directory_);
  Backfill backfill(ledger_, stored);
  adopt_disk(ledger_, directory_, stored, store_, backfill, Scrutiny::kNames);
  backfill.finish();
  Effects effects = ledger_.take_effects();
  append(std::move(effects.facts));
  for (std::string& notice : effects.notices) ledger_.notify(std::move(notice));
}

Controller& OwnedExperiment::open(Opening opening, Now now) {
  ledger_.watch(std::move(opening.watcher));
  for (fact::Committed& adopted : recover_store(directory_, store_, *state_, opening.in_bucket)) {
    ledger_.record(std::move(adopted));
  }
  const bool runs_trials = opening.controller.pool.has_value();
  controller_.emplace(std::move(ledger_), std::move(opening.controller), now);
  if (runs_trials) {
    write_settings_copy(directory_, state_->settings().stored);
    release_fallbacks(*controller_);
  }
  return *controller_;
}

// Under stricter retention, a full disk has no room for the commit that would release them.
void OwnedExperiment::release_fallbacks(Controller& controller) {
  if (directory_.bucket() != nullptr || state_->trials().empty()) return;
  std::set<std::size_t> with_fallbacks;
  for (const Disposal& each : plan_collection(controller.ledger(), {})) {
    if (each.deleted && each.trial->find_checkpoint(each.checkpoint.id) != nullptr) {
      with_fallbacks.insert(each.trial->index);
    }
  }
  for (const std::size_t index : with_fallbacks) {
    const Trial& trial = state_->trial(index);
    const TrialCheckpoint* newest = trial.newest_committed();
    if (newest == nullptr) continue;
    const std::string path = join_path(directory_.trial_path(trial.directory), newest->name);
    if (!error_of([&] { store_.verify(path, kDiskThreads); })) controller.release_fallbacks(trial);
  }
}

void OwnedExperiment::append(std::vector<Fact> facts) {
  for (Fact& fact : facts) journal_->append(encode_fact(std::move(fact)));
  journal_->flush();
}

void OwnedExperiment::delete_checkpoint(const command::DeleteCheckpoint& deletion) {
  store_.remove(join_path(directory_.trial_path(deletion.directory), deletion.name));
}

}  // namespace waypost
