#include "experiment/salvage.h"

#include <algorithm>

#include "state/ranking.h"

namespace waypost {
namespace {

// Each call prepares the ledger for a fact, and returns false if the fact must be left out.
class FactMender {
 public:
  FactMender(Ledger& ledger, Backfill& backfill) : ledger_(ledger), backfill_(backfill) {}

  bool operator()(fact::Created& created) {
    backfill_.create_trials(created.trial);
    return created.trial == ledger_.state().trials().size();
  }

  bool operator()(fact::Cloned& cloned) {
    backfill_.create_trials(cloned.trial);
    if (cloned.donor && !recover(trial(*cloned.donor), cloned.checkpoint.value_or(SIZE_MAX))) {
      backfill_.note_lost_donor(cloned.trial);
      cloned.donor = cloned.checkpoint = std::nullopt;
    }
    if (cloned.trial < ledger_.state().trials().size())
      forget_pending(trial(cloned.trial), SIZE_MAX);
    return true;
  }

  bool operator()(fact::Started& started) {
    const Trial& own = trial(started.trial);
    if (started.checkpoint && own.find_checkpoint(*started.checkpoint) == nullptr &&
        !recover(own, *started.checkpoint)) {
      started.checkpoint.reset();
    }
    if (own.status == TrialStatus::kError) ledger_.record(fact::Reopened{own.index});
    for (int pauses = 0; pauses < 2 && own.status == TrialStatus::kPaused; ++pauses) {
      ledger_.record(fact::Resumed{own.index});
    }
    return true;
  }

  bool operator()(fact::Reported& report) {
    const Trial& own = trial(report.trial);
    if (report.generation < own.generation() || report.iteration == 0) return false;
    backfill_.reach(own, report.generation, report.iteration - 1);
    if (report.checkpoint && !can_name(own, *report.checkpoint)) report.checkpoint.reset();
    return true;
  }

  // The checkpoint is at the trial's last result, which may be lost.
  bool operator()(fact::Saving& saving) {
    const Trial& own = trial(saving.trial);
    if (!can_name(own, saving.checkpoint)) return false;
    if (const StoredCheckpoint* stored = backfill_.stored_checkpoint(own, saving.checkpoint)) {
      backfill_.reach(own, stored->entry.generation, stored->entry.iteration);
    }
    return own.checkpoints.empty() ||
           place_of(own.checkpoints.back()) <= std::pair(own.generation(), own.iteration);
  }

  bool operator()(fact::Committed& committed) {
    const Trial& own = trial(committed.trial);
    const TrialCheckpoint* named = own.find_checkpoint(committed.checkpoint);
    const StoredCheckpoint* stored = backfill_.stored_checkpoint(own, committed.checkpoint);
    if (named == nullptr || named->committed() ||
        (stored != nullptr && place_of(stored->entry) != place_of(*named))) {
      recover(own, committed.checkpoint);
      return false;
    }
    forget_pending(own, committed.checkpoint);
    return true;
  }

  bool operator()(fact::Pinned& pin) {
    const Trial& own = trial(pin.trial);
    if (std::ranges::count(own.abandoned, pin.checkpoint, &TrialCheckpoint::id) == 0) {
      recover(own, pin.checkpoint);
    }
    return true;
  }

  bool operator()(fact::Dropped& dropped) {
    const TrialCheckpoint* named = trial(dropped.trial).find_checkpoint(dropped.checkpoint);
    if (named != nullptr && !named->committed() && dropped.reason != fact::DropReason::kUnsaved) {
      dropped.reason = fact::DropReason::kSuperseded;
    }
    return true;
  }

  bool operator()(fact::Reopened& reopened) {
    forget_pending(trial(reopened.trial), SIZE_MAX);
    return true;
  }

  template <class Other>
  bool operator()(Other& other) {
    if constexpr (requires { other.trial; }) trial(other.trial);
    // A command's facts have been passed on one by one.
    if constexpr (requires { other.facts; }) other.facts = Value::List();
    return true;
  }

 private:
  const Trial& trial(std::size_t index) {
    backfill_.create_trials(index + 1);
    return ledger_.state().trial(index);
  }

  static std::pair<std::size_t, std::size_t> place_of(const TrialCheckpoint& checkpoint) {
    return {checkpoint.generation, checkpoint.iteration};
  }

  // A later fact shows that the checkpoint was committed. If the facts that said so are lost, its
  // manifest takes their place. Returns whether it is listed as committed.
  bool recover(const Trial& trial, std::size_t id) {
    const TrialCheckpoint* named = trial.find_checkpoint(id);
    if (named != nullptr && named->committed()) return true;
    const StoredCheckpoint* stored = backfill_.stored_checkpoint(trial, id);
    if (stored == nullptr || !trial.has_place_for(stored->entry)) return false;
    if (named != nullptr && place_of(*named) == place_of(stored->entry)) {
      forget_pending(trial, id);
      ledger_.record(fact::Committed{trial.index, id, stored->entry.name, stored->entry.footprint});
      return true;
    }
    forget_pending(trial, SIZE_MAX);
    if (stored->is_tracked && !trial.tracked) ledger_.record(fact::Tracking{trial.index});
    backfill_.catch_up_with(trial, stored->entry);
    backfill_.list_checkpoint(trial, stored->entry);
    return true;
  }

  static bool can_name(const Trial& trial, std::size_t id) {
    return id >= trial.next_checkpoint ||
           (trial.has_unwritten() && trial.checkpoints.back().id == id);
  }

  // The facts that settled these checkpoints are lost. Those that are on disk are adopted later.
  void forget_pending(const Trial& trial, std::size_t before_id) {
    while (trial.has_unwritten()) {
      const std::size_t id = trial.checkpoints[committed_count(trial)].id;
      if (id >= before_id) return;
      ledger_.record(fact::Dropped{trial.index, id, fact::DropReason::kSuperseded});
    }
  }

  Ledger& ledger_;
  Backfill& backfill_;
};

}  // namespace

bool salvage_fact(Ledger& ledger, Backfill& backfill, Fact fact) {
  bool is_recorded = false;
  const std::optional<Error> error = error_of([&] {
    if (!std::visit(FactMender(ledger, backfill), fact)) return;
    ledger.record(std::move(fact));
    is_recorded = true;
  });
  if (error && error->kind() != ErrorKind::kDamaged) throw Error(*error);
  return is_recorded;
}

}  // namespace waypost
