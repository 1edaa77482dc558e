#include "control/trial_saves.h"

#include <algorithm>

#include "state/ranking.h"
#include "state/result_view.h"

namespace waypost {
namespace {

// Periodic saves may block a trial for this share of its time, and keep the disk busy for that.
constexpr double kBlockedShare = 0.03;
constexpr double kWritingShare = 0.25;
constexpr std::size_t kMaxUnwritten = 3;

Value about(const Settings& settings, const Trial& trial, const TrialCheckpoint& checkpoint,
            const Value& cursor) {
  const TrialResult* result = trial.result_at(checkpoint.generation, checkpoint.iteration);
  const Value metrics =
      checkpoint.scored && result != nullptr ? ResultView(trial, *result).metrics() : Value::Map();
  return Value::Map{{"experiment", settings.experiment_id},
                    {"trial", trial.id},
                    {"checkpoint", checkpoint.id},
                    {"generation", checkpoint.generation},
                    {"iteration", checkpoint.iteration},
                    {"cursor", cursor},
                    {"config", trial.generations[checkpoint.generation].config},
                    {"metrics", metrics}};
}

}  // namespace

bool TrialSaves::is_due_at_stop() const {
  return !ledger_.settings().is_class() || ledger_.settings().saving.at_end;
}

bool TrialSaves::is_due_for(const TrialResult& result, Decision decision) const {
  const Settings& settings = ledger_.settings();
  if (decision == Decision::kPause || (decision == Decision::kStop && is_due_at_stop()))
    return true;
  if (!settings.is_class()) return is_new_best(result);
  const std::size_t frequency = settings.saving.frequency;
  return (frequency > 0 && result.iteration % frequency == 0) ||
         result.metrics["should_checkpoint"].as_number().value_or(0) != 0;
}

bool TrialSaves::is_new_best(const TrialResult& result) const {
  const RetentionRule rule = RetentionRule::of(ledger_.settings(), trial_);
  if (!rule.objective) return false;
  const Score score = ResultView(trial_, result).score(*rule.objective);
  return score > Score() && std::none_of(trial_.checkpoints.rbegin(), trial_.checkpoints.rend(),
                                         [&](const TrialCheckpoint& kept) {
                                           return rule.score(trial_, kept) >= score;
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
  return idle() && now - costs_.saved_at >= std::max(costs_.blocked_seconds / kBlockedShare,
                                                     costs_.write_seconds / kWritingShare);
}

std::size_t TrialSaves::reserve() {
  if (!reserved_) reserved_ = trial_.next_checkpoint;
  return *reserved_;
}

void TrialSaves::accept(PendingCheckpointRef pending, double blocked_seconds, double now,
                        bool pausing) {
  if (pausing && pending.in_memory)
    ledger_.order(command::KeepSnapshot{trial_.directory, reserve(), pending});
  queue_.push_back({reserve(), std::move(pending)});
  reserved_.reset();
  costs_.saved_at = now;
  costs_.blocked_seconds = blocked_seconds;
  if (queue_.size() == 1) {
    write_front();
  } else {
    drop_superseded();
  }
}

bool TrialSaves::is_backlogged() const {
  return queue_.size() > (ledger_.settings().saving.waits_for_writes ? 0 : kMaxUnwritten);
}

void TrialSaves::drop_superseded() {
  for (const std::size_t id : retention_.not_worth_writing(trial_)) {
    const auto waiting =
        std::ranges::find(queue_.begin() + 1, queue_.end(), id, &Queued::checkpoint);
    if (waiting == queue_.end()) continue;
    ledger_.order(command::DiscardCheckpoint{waiting->pending.handle});
    ledger_.record(fact::Dropped{trial_.index, id, fact::DropReason::kSuperseded});
    queue_.erase(waiting);
  }
}

void TrialSaves::write_front() {
  if (queue_.empty()) return;
  const auto& [id, pending] = queue_.front();
  ledger_.order(command::WriteCheckpoint{
      trial_.index, trial_.directory, id, pending.handle,
      about(ledger_.settings(), trial_, trial_.checkpoint(id), pending.cursor)});
}

void TrialSaves::on_written(const event::Written& written) {
  ledger_.record(
      fact::Committed{trial_.index, queue_.front().checkpoint, written.name, written.footprint});
  queue_.pop_front();
  costs_.write_seconds = written.seconds;
  retention_.apply(trial_);
  write_front();
}

// The later ones go too: they may have superseded others, counting on this one being there.
void TrialSaves::on_write_failed() {
  for (const Queued& queued : queue_) {
    if (&queued != &queue_.front())
      ledger_.order(command::DiscardCheckpoint{queued.pending.handle});
    ledger_.record(fact::Dropped{trial_.index, queued.checkpoint, fact::DropReason::kUnsaved});
  }
  queue_.clear();
}

void TrialSaves::on_worker_ended() {
  if (reserved_)
    ledger_.record(fact::Dropped{trial_.index, *reserved_, fact::DropReason::kUnsaved});
  reserved_.reset();
}

}  // namespace waypost
