#include "control/retention_keeper.h"

#include <algorithm>

#include "control/ranking.h"

namespace waypost {
namespace {

// The verdicts of the trial's own rule on its first `count` checkpoints.
std::vector<Verdict> judge(const RetentionRule& rule, const Trial& trial, std::size_t count,
                           std::optional<std::size_t> in_use) {
  std::vector<RetentionEntry> entries = rule.entries(trial, count);
  for (RetentionEntry& entry : entries) entry.in_use = entry.id == in_use;
  return plan_retention(entries, rule.num_to_keep);
}

// The ids among them that the rule does not keep.
std::vector<std::size_t> unwanted(const Settings& settings, const Trial& trial, std::size_t count,
                                  std::optional<std::size_t> in_use) {
  const RetentionRule rule = RetentionRule::of(settings, trial);
  if (count <= rule.num_to_keep.value_or(count)) return {};
  const std::vector<Verdict> verdicts = judge(rule, trial, count, in_use);
  std::vector<std::size_t> ids;
  for (std::size_t i = 0; i < count; ++i) {
    if (verdicts[i] == Verdict::kDelete) ids.push_back(trial.checkpoints[i].id);
  }
  return ids;
}

// Trials are compared by the search's metric even where each keeps its most recent.
Score overall_score(const Settings& settings, const Trial& trial,
                    const TrialCheckpoint& checkpoint) {
  const auto& objective =
      settings.checkpoint_objective ? settings.checkpoint_objective : settings.objective;
  return RetentionRule{objective}.score(trial, checkpoint);
}

}  // namespace

RetentionKeeper::RetentionKeeper(Ledger& ledger) : ledger_(ledger) {
  const Settings& settings = ledger_.settings();
  if (settings.experiment_num_to_keep || settings.max_bytes) {
    overall_.emplace(OverallRetention::Rules{settings.experiment_num_to_keep.value_or(0),
                                             settings.max_bytes, true});
  }
  // An unfinished trial keeps its fallbacks until its resume point has proved sound.
  for (const Trial& trial : ledger_.state().trials()) {
    if (overall_) {
      take_stock(trial, std::nullopt, !trial.ended());
    } else if (trial.ended()) {
      apply(trial);
    }
  }
  if (overall_) delete_victims();
}

void RetentionKeeper::apply(const Trial& trial, std::optional<std::size_t> in_use) {
  if (overall_) {
    take_stock(trial, in_use, false);
    delete_victims();
    return;
  }
  for (const std::size_t id : unwanted(ledger_.settings(), trial, committed_count(trial), in_use)) {
    delete_checkpoint(trial, id);
  }
}

void RetentionKeeper::on_resume_point_lost(const Trial& trial) {
  if (overall_) take_stock(trial, std::nullopt, true);
}

void RetentionKeeper::take_stock(const Trial& trial, std::optional<std::size_t> in_use,
                                 bool keep_fallbacks) {
  for (const std::size_t id : overall_->ids_in(trial.index)) {
    if (!std::ranges::binary_search(trial.checkpoints, id, {}, &TrialCheckpoint::id)) {
      overall_->erase({trial.index, id});
    }
  }
  const Settings& settings = ledger_.settings();
  const RetentionRule rule = RetentionRule::of(settings, trial);
  const std::vector<Verdict> verdicts = judge(rule, trial, committed_count(trial), in_use);
  for (std::size_t i = 0; i < verdicts.size(); ++i) {
    Standing standing = standing_of(verdicts[i]);
    if (verdicts[i] == Verdict::kNewest && trial.status == TrialStatus::kTerminated) {
      standing = rule.num_to_keep == 0U ? Standing::kUnwanted : Standing::kKept;
    }
    if (keep_fallbacks) standing = std::min(standing, Standing::kKept);
    const TrialCheckpoint& checkpoint = trial.checkpoints[i];
    overall_->set({trial.index, checkpoint.id}, overall_score(settings, trial, checkpoint),
                  checkpoint.footprint, standing);
  }
}

void RetentionKeeper::delete_victims() {
  while (const std::optional<OverallRetention::Key> victim = overall_->next_victim()) {
    const Trial& trial = ledger_.state().trial(victim->series);
    if (ledger_.settings().experiment_num_to_keep != 0U && overall_->is_the_best(*victim)) {
      ledger_.notify_once("budget", text("max_bytes is less than one checkpoint, so even the best, "
                                         "of trial {}, is deleted. Raise it.",
                                         trial.id));
    }
    overall_->erase(*victim);
    delete_checkpoint(trial, victim->id);
  }
}

void RetentionKeeper::delete_checkpoint(const Trial& trial, std::size_t id) {
  ledger_.order(command::DeleteCheckpoint{trial.id, trial.checkpoint(id).name});
  ledger_.record(fact::Dropped{trial.index, id, fact::DropReason::kRetention});
}

std::vector<std::size_t> RetentionKeeper::not_worth_writing(const Trial& trial) const {
  const Settings& settings = ledger_.settings();
  std::vector<std::size_t> ids = unwanted(settings, trial, trial.checkpoints.size(), std::nullopt);
  std::erase_if(ids, [&](std::size_t id) {
    const TrialCheckpoint& checkpoint = trial.checkpoint(id);
    return checkpoint.committed() ||
           (overall_ && overall_->would_be_among_best({trial.index, id},
                                                      overall_score(settings, trial, checkpoint)));
  });
  return ids;
}

std::string RetentionKeeper::budget_problem() const {
  const std::optional<std::uint64_t> budget = ledger_.settings().max_bytes;
  if (!budget || overall_->protected_bytes() <= *budget) return {};
  return text("the checkpoints that unfinished trials need take {}, and max_bytes is {}",
              readable_bytes(static_cast<double>(overall_->protected_bytes())),
              readable_bytes(static_cast<double>(*budget)));
}

}  // namespace waypost
