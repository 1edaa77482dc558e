#include "control/retention_enforcer.h"

#include <algorithm>

#include "state/ranking.h"

namespace waypost {
namespace {

std::uint64_t newest_checkpoint_bytes(const Trial& trial) {
  const TrialCheckpoint* newest = trial.newest_committed();
  if (newest == nullptr) return 0;
  std::uint64_t bytes = newest->footprint.own_bytes;
  for (const Footprint::SharedFile& file : newest->footprint.shared) bytes += file.bytes;
  return bytes;
}

}  // namespace

void delete_checkpoint(Ledger& ledger, const Trial& trial, const TrialCheckpoint& checkpoint) {
  ledger.order(command::DeleteCheckpoint{trial.directory, checkpoint.name});
  ledger.record(fact::Dropped{trial.index, checkpoint.id, fact::DropReason::kRetention});
}

RetentionEnforcer::RetentionEnforcer(Ledger& ledger)
    : ledger_(ledger), planner_(overall_rules(ledger.settings())), front_(ledger.state()) {
  // An unfinished trial keeps its fallbacks until its resume point has proved sound.
  for (const Trial& trial : ledger_.state().trials()) {
    plan(trial, trial.ended() ? Fallbacks::kRelease : Fallbacks::kKeep);
  }
  delete_unkept();
}

void RetentionEnforcer::apply(const Trial& trial) {
  update_front(trial);
  std::set<std::size_t> affected = std::exchange(lenders_, {});
  affected.insert(trial.index);
  for (const std::size_t index : affected) plan(ledger_.state().trial(index), Fallbacks::kRelease);
  delete_unkept();
}

void RetentionEnforcer::update_index(const Trial& trial) {
  update_front(trial);
  // Without overall rules, one trial's save must not delete the checkpoints of this one.
  plan(trial,
       ledger_.settings().retention.has_overall_rules() ? Fallbacks::kRelease : Fallbacks::kKeep);
}

void RetentionEnforcer::update_front(const Trial& trial) {
  // Otherwise every finished trial keeps its newest checkpoint anyway.
  if (!ledger_.settings().retention.has_overall_rules()) return;
  for (const std::size_t index : front_.update(trial))
    plan(ledger_.state().trial(index), Fallbacks::kRelease);
}

void RetentionEnforcer::plan(const Trial& trial, Fallbacks fallbacks) {
  const Settings& settings = ledger_.settings();
  const std::set<std::size_t> needed = needed_checkpoints(ledger_, trial);
  if (may_be_freed_by_others(trial, needed)) lenders_.insert(trial.index);
  if (settings.retention.max_bytes) {
    largest_bytes_ = std::max(largest_bytes_, newest_checkpoint_bytes(trial));
  }

  SeriesRules rules = trial_rules(settings, trial);
  rules.keeps_fallbacks = fallbacks == Fallbacks::kKeep;
  const std::size_t count = committed_count(trial);
  if (!settings.retention.has_overall_rules() && rules.keeps_all(count)) return;
  Series series = series_of(settings, trial, count, needed, front_);
  series.rules.keeps_fallbacks = rules.keeps_fallbacks;
  planner_.update(series);
}

bool RetentionEnforcer::may_be_freed_by_others(const Trial& trial,
                                               const std::set<std::size_t>& needed) const {
  if (needed.empty()) return false;
  if (!trial.ended()) {
    // An unfinished trial's newest checkpoint stays anyway, until the trial itself moves on.
    const TrialCheckpoint* newest = trial.newest_committed();
    return newest != nullptr && *needed.begin() < newest->id;
  }
  return !ledger_.scheduler().needs(trial.index).empty() ||
         std::ranges::any_of(trial.borrowers, [this](std::size_t index) {
           return ledger_.state().trial(index).status != TrialStatus::kTerminated;
         });
}

void RetentionEnforcer::delete_unkept() {
  for (const RetentionPlanner::Deletion& deletion : planner_.take_deletions()) {
    const Trial& trial = ledger_.state().trial(deletion.key.series);
    if (deletion.was_on_front) {
      ledger_.notify_once("budget", text("max_bytes cannot hold the checkpoints of all the best "
                                         "trials, so that of trial {} is deleted. Raise max_bytes.",
                                         trial.id));
    } else if (deletion.verdict == Verdict::kOverBudget && deletion.was_the_best &&
               ledger_.settings().retention.experiment_num_to_keep != 0U) {
      ledger_.notify_once("budget", text("max_bytes is less than one checkpoint, so even the best "
                                         "checkpoint, of trial {}, is deleted. Raise max_bytes.",
                                         trial.id));
    }
    delete_checkpoint(ledger_, trial, trial.checkpoint(deletion.key.id));
  }
}

std::vector<std::size_t> RetentionEnforcer::not_worth_writing(const Trial& trial) const {
  const Settings& settings = ledger_.settings();
  const std::size_t count = trial.checkpoints.size();
  if (trial_rules(settings, trial).keeps_all(count)) return {};
  return planner_.unwanted_ids(
      series_of(settings, trial, count, needed_checkpoints(ledger_, trial), front_));
}

bool RetentionEnforcer::has_room_for(std::size_t checkpoints) const {
  return largest_bytes_ > 0 && planner_.protected_bytes() + checkpoints * largest_bytes_ <=
                                   ledger_.settings().retention.max_bytes.value_or(UINT64_MAX);
}

bool RetentionEnforcer::would_fit_without(const std::vector<std::size_t>& trials) const {
  std::uint64_t needed = planner_.protected_bytes();
  for (const std::size_t index : trials) {
    needed -= std::min(needed, newest_checkpoint_bytes(ledger_.state().trial(index)));
  }
  return needed <= ledger_.settings().retention.max_bytes.value_or(UINT64_MAX);
}

std::string RetentionEnforcer::budget_problem() const {
  const std::optional<std::uint64_t> budget = ledger_.settings().retention.max_bytes;
  if (!budget || planner_.protected_bytes() <= *budget) return {};
  return text("the checkpoints that unfinished trials need take {}, and max_bytes is {}",
              readable_bytes(static_cast<double>(planner_.protected_bytes())),
              readable_bytes(static_cast<double>(*budget)));
}

}  // namespace waypost
