#include "control/trial_saves.h"

#include <algorithm>

#include "state/ranking.h"
#include "state/result_view.h"

namespace waypost {
namespace {

SaveQueueRules queue_rules(const Settings& settings) {
  SaveQueueRules rules{.after_failure = AfterFailure::kDropWaiting};
  if (settings.saving.waits_for_writes) rules.max_unwritten = 0;
  return rules;
}

// Returns the `about` of the checkpoint's manifest.
Value describe_checkpoint(const Settings& settings, const Trial& trial,
                          const TrialCheckpoint& checkpoint, const Value& cursor) {
  const TrialResult* result = trial.result_at(checkpoint.generation, checkpoint.iteration);
  const Value metrics =
      checkpoint.scored && result != nullptr ? ResultView(trial, *result).metrics() : Value::Map();
  Value about = Value::Map{{"experiment", settings.experiment_id},
                           {"trial", trial.id},
                           {"checkpoint", checkpoint.id},
                           {"generation", checkpoint.generation},
                           {"iteration", checkpoint.iteration},
                           {"cursor", cursor},
                           {"config", trial.generations[checkpoint.generation].config},
                           {"metrics", metrics}};
  // Recovery needs these if the journal has lost the checkpoint.
  if (checkpoint.final) about.set("final", true);
  if (const auto& seed_of = trial.generations[checkpoint.generation].seed_of)
    about.set("seed_of", *seed_of);
  return about;
}

}  // namespace

TrialSaves::TrialSaves(Ledger& ledger, RetentionEnforcer& retention, const Trial& trial,
                       SaveCosts& costs)
    : ledger_(ledger),
      retention_(retention),
      trial_(trial),
      costs_(costs),
      queue_(queue_rules(ledger.settings())) {}

bool TrialSaves::is_due_at_stop() const {
  return !ledger_.settings().is_class() || ledger_.settings().saving.at_end;
}

bool TrialSaves::is_due_for(const TrialResult& result, Decision decision) const {
  const Settings& settings = ledger_.settings();
  if (decision == Decision::kPause || (decision == Decision::kStop && is_due_at_stop()))
    return true;
  if (is_kept_by_step_or_time(result)) return true;
  if (!settings.is_class()) return is_new_best(result);
  const std::size_t frequency = settings.saving.frequency;
  return (frequency > 0 && result.iteration % frequency == 0) ||
         result.metrics["should_checkpoint"].as_number().value_or(0) != 0;
}

bool TrialSaves::is_kept_by_step_or_time(const TrialResult& result) const {
  const SeriesRules rules = SeriesRules::from(ledger_.settings().retention);
  if (rules.is_milestone(result.iteration)) return true;
  return rules.keep_every_s &&
         (trial_.checkpoints.empty() ||
          rules.period_of(result.time) !=
              rules.period_of(checkpoint_time(trial_, trial_.checkpoints.back())));
}

bool TrialSaves::is_new_best(const TrialResult& result) const {
  const std::optional<Objective>& objective = trial_objective(ledger_.settings(), trial_);
  if (!objective || breaks_constraint(trial_, result, ledger_.settings().goal)) return false;
  const Score score = ResultView(trial_, result).score(*objective);
  return score > Score() && std::none_of(trial_.checkpoints.rbegin(), trial_.checkpoints.rend(),
                                         [&](const TrialCheckpoint& kept) {
                                           return checkpoint_score(ledger_.settings(), trial_, kept,
                                                                   objective) >= score;
                                         });
}

bool TrialSaves::is_owed() const {
  return std::ranges::any_of(ledger_.scheduler().needs(trial_.index), [this](const ResultRef& ref) {
    return ref.generation == trial_.generation() && ref.iteration <= trial_.iteration &&
           trial_.checkpoint_at(ref) == nullptr;
  });
}

bool TrialSaves::is_periodic_save_due(std::size_t steps, double now) const {
  if (ledger_.settings().is_class()) return false;
  const std::size_t frequency = ledger_.settings().saving.frequency;
  if (frequency > 0) return steps % frequency == 0;
  return idle() && costs_.can_afford_save(now);
}

std::size_t TrialSaves::reserve() {
  if (!reserved_) reserved_ = trial_.next_checkpoint;
  return *reserved_;
}

void TrialSaves::keep_for_resume(const PendingCheckpointRef& pending) {
  if (pending.in_memory) ledger_.order(command::KeepSnapshot{trial_.directory, reserve(), pending});
}

void TrialSaves::accept(PendingCheckpointRef pending, double blocked_seconds, double now) {
  const bool was_idle = idle();
  const auto superseded = queue_.push({.id = reserve(), .save = std::move(pending)},
                                      [this] { return retention_.not_worth_writing(trial_); });
  reserved_.reset();
  costs_.saved_at = now;
  costs_.blocked_seconds = blocked_seconds;
  drop(superseded, fact::DropReason::kSuperseded);
  if (was_idle) write_front();
}

void TrialSaves::drop(const SaveQueue<PendingCheckpointRef>::Entries& saves,
                      fact::DropReason reason) {
  for (const auto& dropped : saves) {
    ledger_.order(command::DiscardCheckpoint{dropped.save.handle});
    ledger_.record(fact::Dropped{trial_.index, dropped.id, reason});
  }
}

void TrialSaves::write_front() {
  if (queue_.empty()) return;
  const std::size_t id = queue_.front().id;
  const PendingCheckpointRef& pending = queue_.front().save;
  ledger_.order(command::WriteCheckpoint{
      trial_.index, trial_.directory, id, pending.handle,
      describe_checkpoint(ledger_.settings(), trial_, trial_.checkpoint(id), pending.cursor)});
}

void TrialSaves::on_written(const event::Written& written) {
  ledger_.record(fact::Committed{trial_.index, queue_.front().id, written.name, written.footprint});
  queue_.finish_write();
  costs_.write_seconds = written.seconds;
  retention_.apply(trial_);
  write_front();
}

void TrialSaves::on_write_failed() {
  // The store has already discarded the save that failed.
  ledger_.record(fact::Dropped{trial_.index, queue_.front().id, fact::DropReason::kUnsaved});
  drop(queue_.fail_write(), fact::DropReason::kUnsaved);
}

void TrialSaves::on_worker_ended() {
  if (reserved_)
    ledger_.record(fact::Dropped{trial_.index, *reserved_, fact::DropReason::kUnsaved});
  reserved_.reset();
}

}  // namespace waypost
