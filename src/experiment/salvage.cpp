#include "experiment/salvage.h"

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
    if (cloned.donor && !is_committed(trial(*cloned.donor), cloned.checkpoint)) {
      cloned.donor = cloned.checkpoint = std::nullopt;
    }
    if (cloned.trial < ledger_.state().trials().size())
      forget_pending(trial(cloned.trial), SIZE_MAX);
    return true;
  }

  bool operator()(fact::Started& started) {
    const Trial& own = trial(started.trial);
    if (own.status == TrialStatus::kError) ledger_.record(fact::Reopened{own.index});
    for (int pauses = 0; pauses < 2 && own.status == TrialStatus::kPaused; ++pauses) {
      ledger_.record(fact::Resumed{own.index});
    }
    if (started.checkpoint && own.find_checkpoint(*started.checkpoint) == nullptr) {
      started.checkpoint.reset();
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

  bool operator()(fact::Saving& saving) {
    // The checkpoint is at the trial's last result, which may be lost. Its manifest says better.
    const TrialCheckpoint* named = trial(saving.trial).find_checkpoint(saving.checkpoint);
    return named != nullptr && !named->committed();
  }

  bool operator()(fact::Committed& committed) {
    const Trial& own = trial(committed.trial);
    const TrialCheckpoint* named = own.find_checkpoint(committed.checkpoint);
    if (named == nullptr || named->committed()) return false;
    forget_pending(own, committed.checkpoint);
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

  static bool is_committed(const Trial& trial, std::optional<std::size_t> id) {
    const TrialCheckpoint* found = id ? trial.find_checkpoint(*id) : nullptr;
    return found != nullptr && found->committed();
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
