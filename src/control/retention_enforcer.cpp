#include "control/retention_enforcer.h"

#include <algorithm>

#include "state/ranking.h"

namespace waypost {
namespace {

// The ids among the trial's first `count` checkpoints that its own rule does not keep.
std::vector<std::size_t> unwanted(const Settings& settings, const Trial& trial, std::size_t count,
                                  const std::set<std::size_t>& needed) {
  if (count <= RetentionRule::of(settings, trial).num_to_keep.value_or(count)) return {};
  const std::vector<Verdict> verdicts = judge_checkpoints(settings, trial, count, needed);
  std::vector<std::size_t> ids;
  for (std::size_t i = 0; i < count; ++i) {
    if (verdicts[i] == Verdict::kDelete) ids.push_back(trial.checkpoints[i].id);
  }
  return ids;
}

}  // namespace

void delete_checkpoint(Ledger& ledger, const Trial& trial, const TrialCheckpoint& checkpoint) {
  ledger.order(command::DeleteCheckpoint{trial.directory, checkpoint.name});
  ledger.record(fact::Dropped{trial.index, checkpoint.id, fact::DropReason::kRetention});
}

RetentionEnforcer::RetentionEnforcer(Ledger& ledger) : ledger_(ledger) {
  const Settings& settings = ledger_.settings();
  if (settings.retention.experiment_num_to_keep || settings.retention.max_bytes)
    overall_.emplace(overall_rules(settings));
  // An unfinished trial keeps its fallbacks until its resume point has proved sound.
  for (const Trial& trial : ledger_.state().trials()) {
    update_index(trial, !trial.ended());
    if (!overall_ && trial.ended()) apply_own_rule(trial);
  }
  if (overall_) delete_victims();
}

void RetentionEnforcer::apply(const Trial& trial) {
  std::set<std::size_t> affected = std::exchange(lenders_, {});
  affected.insert(trial.index);
  for (const std::size_t index : affected) {
    update_index(ledger_.state().trial(index));
    if (!overall_) apply_own_rule(ledger_.state().trial(index));
  }
  if (overall_) delete_victims();
}

void RetentionEnforcer::apply_own_rule(const Trial& trial) {
  const std::set<std::size_t> needed = needed_checkpoints(ledger_, trial);
  for (const std::size_t id : unwanted(ledger_.settings(), trial, committed_count(trial), needed)) {
    delete_checkpoint(ledger_, trial, trial.checkpoint(id));
  }
}

void RetentionEnforcer::update_index(const Trial& trial, bool keep_fallbacks) {
  const std::set<std::size_t> needed = needed_checkpoints(ledger_, trial);
  const TrialCheckpoint* newest = trial.newest_committed();
  // An unfinished trial's newest stays anyway, until the trial itself moves on.
  const bool may_be_freed =
      !ledger_.scheduler().needs(trial.index).empty() || !trial.ended() ||
      std::ranges::any_of(trial.borrowers, [this](std::size_t index) {
        return ledger_.state().trial(index).status != TrialStatus::kTerminated;
      });
  if (!needed.empty() && may_be_freed &&
      (trial.ended() || (newest != nullptr && *needed.begin() < newest->id))) {
    lenders_.insert(trial.index);
  }
  if (!overall_) return;
  for (const std::size_t id : overall_->ids_in(trial.index)) {
    if (trial.find_checkpoint(id) == nullptr) overall_->erase({trial.index, id});
  }
  const std::vector<RetentionClass> retention_classes =
      retention_classes_of(ledger_.settings(), trial, needed);
  for (std::size_t i = 0; i < retention_classes.size(); ++i) {
    const TrialCheckpoint& checkpoint = trial.checkpoints[i];
    overall_->set({trial.index, checkpoint.id},
                  overall_score(ledger_.settings(), trial, checkpoint), checkpoint.footprint,
                  keep_fallbacks ? std::min(retention_classes[i], RetentionClass::kKept)
                                 : retention_classes[i]);
  }
}

void RetentionEnforcer::delete_victims() {
  while (const std::optional<OverallRetention::Key> victim = overall_->next_victim()) {
    const Trial& trial = ledger_.state().trial(victim->series);
    if (ledger_.settings().retention.experiment_num_to_keep != 0U &&
        overall_->is_the_best(*victim)) {
      ledger_.notify_once("budget", text("max_bytes is less than one checkpoint, so even the best, "
                                         "of trial {}, is deleted. Raise it.",
                                         trial.id));
    }
    overall_->erase(*victim);
    delete_checkpoint(ledger_, trial, trial.checkpoint(victim->id));
  }
}

std::vector<std::size_t> RetentionEnforcer::not_worth_writing(const Trial& trial) const {
  const Settings& settings = ledger_.settings();
  std::vector<std::size_t> ids =
      unwanted(settings, trial, trial.checkpoints.size(), needed_checkpoints(ledger_, trial));
  std::erase_if(ids, [&](std::size_t id) {
    const TrialCheckpoint& checkpoint = trial.checkpoint(id);
    return checkpoint.committed() ||
           (overall_ && overall_->would_be_among_best({trial.index, id},
                                                      overall_score(settings, trial, checkpoint)));
  });
  return ids;
}

std::string RetentionEnforcer::budget_problem() const {
  const std::optional<std::uint64_t> budget = ledger_.settings().retention.max_bytes;
  if (!budget || overall_->protected_bytes() <= *budget) return {};
  return text("the checkpoints that unfinished trials need take {}, and max_bytes is {}",
              readable_bytes(static_cast<double>(overall_->protected_bytes())),
              readable_bytes(static_cast<double>(*budget)));
}

}  // namespace waypost
