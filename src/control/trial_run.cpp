#include "control/trial_run.h"

#include "base/clock.h"
#include "state/ranking.h"
#include "state/result_view.h"

namespace waypost {
namespace {

constexpr std::size_t kMaxInterruptions = 3;

std::string_view how_to_save(const Settings& settings) {
  if (settings.trainable_kind == TrainableKind::kCommand) {
    return "Have the program send a report with \"checkpoint\": true on descriptor 3.";
  }
  return settings.is_class() ? "Give its class save_checkpoint and load_checkpoint."
                             : "Call tune.track(...), or pass checkpoint= to tune.report.";
}

}  // namespace

void fail_trial(Ledger& ledger, const Trial& trial, Value error, bool retryable) {
  // A signal for the whole job may reach a trial before the driver, and must not fail it for good.
  const bool excused = error["interrupted"].is_true() && trial.interruptions < kMaxInterruptions;
  const bool retry =
      excused || (retryable && trial.failures < ledger.settings().max_failures.value_or(SIZE_MAX));
  ledger.order(command::RecordError{trial.directory, error});
  ledger.record(fact::Failed{trial.index, std::move(error), retry, !excused});
}

TrialRun::TrialRun(RunContext& context, const Trial& trial)
    : context_(context),
      ledger_(context.ledger),
      trial_(trial),
      saves_(ledger_, context.retention, trial, context.save_costs[trial.index]) {}

bool TrialRun::can_start_again() const {
  return left_cleanly_ && !has_worker_ && trial_.tracked && saves_.is_newest_in_memory() &&
         !saves_.is_backlogged();
}

void TrialRun::start(Grant grant, Now now) {
  const TrialCheckpoint* own =
      trial_.has_unwritten() ? &trial_.checkpoints.back() : trial_.resume_point();
  // The seed is the same in every attempt, so that set-up code draws the same numbers again.
  command::StartTrial start{.trial = trial_.index,
                            .id = trial_.id,
                            .name = trial_.name,
                            .directory = trial_.directory,
                            .config = trial_.config(),
                            .grant = grant,
                            .seed = ledger_.settings().random("worker").fork(trial_.index).seed32(),
                            // After an error, only what has been read back from the disk will do.
                            .from_memory = trial_.error.is_null() || trial_.has_unwritten(),
                            .extended_to = trial_.extended_to,
                            .has_run_before = trial_.workers > 0};
  if (own != nullptr) {
    start.restore = {trial_.directory, own->id, own->name};
  } else if (const std::optional<Origin>& origin = trial_.origin()) {
    const Trial& donor = ledger_.state().trial(origin->trial);
    start.restore = {donor.directory, origin->checkpoint.id, origin->checkpoint.name};
    start.config_changed =
        donor.generations[origin->checkpoint.generation].config != trial_.config();
  }
  grant_ = std::move(grant);
  has_worker_ = true;
  has_saved_ = start.restore.has_value();
  signalled_ = leaving_ = left_cleanly_ = killed_ = false;
  if (start.restore) saves_.on_resumed(now.steady);
  ledger_.record(
      fact::Started{trial_.index, now.wall, own != nullptr ? std::optional(own->id) : std::nullopt,
                    grant_.resources.to_value(),
                    ledger_.settings().workers ? std::optional(grant_.ranks) : std::nullopt});
  start.rescale_count = trial_.rescale_count;
  ledger_.order(std::move(start));
}

void TrialRun::kill() {
  if (has_worker_ && !std::exchange(killed_, true)) ledger_.order(command::KillTrial{trial_.index});
}

Decision TrialRun::standing_decision(std::size_t iteration) const {
  if (iteration >= trial_.stop_iteration.value_or(SIZE_MAX)) return Decision::kStop;
  return iteration >= trial_.pause_iteration.value_or(SIZE_MAX) ? Decision::kPause
                                                                : Decision::kContinue;
}

bool TrialRun::is_to_pause() const {
  return standing_decision(trial_.iteration) == Decision::kPause || trial_.held || signalled_ ||
         context_.draining;
}

bool TrialRun::can_move() const {
  return is_worth_waiting_for() && !leaving_ && !trial_.stop_iteration;
}

// Ask only where the trial can save, and has more to do.
bool TrialRun::leaves_to_move() {
  return standing_decision(trial_.iteration) != Decision::kStop &&
         context_.rescales.begin(trial_.index);
}

void TrialRun::explain_why_it_cannot_pause() {
  if (is_worth_waiting_for()) return;
  ledger_.notify_once(
      "pause", text("Trial {} should {}, and goes on until it reports a checkpoint. {}", trial_.id,
                    context_.rescales.is_requested(trial_.index) ? "be rescaled" : "pause",
                    how_to_save(ledger_.settings())));
}

void TrialRun::note_tracking() {
  if (!trial_.tracked) ledger_.record(fact::Tracking{trial_.index});
}

void TrialRun::handle(const event::Tracking& /*tracking*/, Now /*now*/) {
  note_tracking();
  ledger_.order(command::Reply{trial_.index});
}

void TrialRun::handle(const event::Placed& placed, Now /*now*/) {
  ledger_.record(fact::Placed{trial_.index, placed.host, placed.address});
}

void TrialRun::handle(event::Reported reported, Now now) {
  signalled_ = signalled_ || reported.signalled;
  if (reported.tracked) note_tracking();
  fact::Reported report{.trial = trial_.index,
                        .generation = trial_.generation(),
                        .iteration = trial_.iteration + 1,
                        .time = now.wall,
                        .seconds = to_whole_microseconds(reported.seconds),
                        .pid = reported.pid,
                        .metrics = std::move(reported.metrics),
                        .can_pause = reported.can_pause};
  const TrialResult result = trial_.result_of(report);
  std::optional<Error> error = misuse(result);
  if (!error) {
    report.decision = judge(result, report.advice);
    if (report.decision != Decision::kStop) error = ask_for_resources(result);
  }
  if (error) misuse_ = error;
  if (reported.pending || saves_.has_reservation() ||
      (reported.tracked && saves_.is_due_for(result, report.decision))) {
    report.checkpoint = saves_.reserve();
    const auto& objective = ledger_.settings().retention.objective;
    if (objective && !ResultView(trial_, result).number(objective->metric)) {
      ledger_.notify_once(
          "score", text("A checkpoint of trial {} has no '{}', the checkpoint_score_attribute, so "
                        "it ranks last.{}",
                        trial_.id, objective->metric,
                        did_you_mean(objective->metric, leaf_paths(result.metrics))));
    }
  }
  ledger_.record(std::move(report));
  if (reported.pending) has_saved_ = true;
  if (trial_.held || context_.rescales.is_requested(trial_.index)) explain_why_it_cannot_pause();
  // A tracked trial leaves at its save point, and one that never saves has nothing to wait for.
  const bool must_leave = context_.draining || signalled_;
  leaving_ =
      !trial_.tracked && is_to_pause() && (reported.can_pause || (must_leave && !has_saved_));
  if (!trial_.tracked && !leaving_ && reported.can_pause) leaving_ = leaves_to_move();
  if (reported.pending) saves_.accept(std::move(*reported.pending), 0, now.steady, leaving_);
  reply(false, std::move(error));
}

void TrialRun::handle(const event::SavePoint& point, Now now) {
  note_tracking();
  const bool named = saves_.has_reservation();
  signalled_ = signalled_ || point.signalled;
  if (point.mid_step) {
    handle_mid_step(point);
    return;
  }
  leaving_ = !point.returned && (is_to_pause() || (!point.must_save && leaves_to_move()));
  const bool save =
      named || leaving_ || saves_.is_owed() || point.must_save || point.returned ||
      (standing_decision(trial_.iteration) == Decision::kStop && saves_.is_due_at_stop()) ||
      point.is_due.value_or(saves_.is_periodic_save_due(point.steps, now.steady));
  if (save && (!named || point.returned)) {
    // Code before the return may have changed the state, so it takes a score only if that score
    // is waiting for a checkpoint.
    const bool scored = point.scored && (named || !point.returned);
    ledger_.record(fact::Saving{trial_.index, saves_.reserve(), scored, point.returned});
  }
  reply(save);
}

// A policy's decision is about the state at the end of the step, so it waits for that.
void TrialRun::handle_mid_step(const event::SavePoint& point) {
  leaving_ = standing_decision(trial_.iteration) == Decision::kContinue &&
             (is_to_pause() || leaves_to_move());
  if (leaving_) ledger_.record(fact::Saving{trial_.index, saves_.reserve(), point.scored});
  held_reply_ = {trial_.index, leaving_ ? Decision::kPause : Decision::kContinue, leaving_};
  release_reply();
}

void TrialRun::handle(event::Snapshotted snapshotted, Now now) {
  if (!saves_.has_reservation()) {
    ledger_.order(command::DiscardCheckpoint{snapshotted.pending.handle});
    reply(false, Error(ErrorKind::kInvalid, "The worker sent a snapshot that was not asked for."));
    return;
  }
  saves_.accept(std::move(snapshotted.pending), snapshotted.seconds, now.steady, leaving_);
  reply(false);
}

void TrialRun::reply(bool save, std::optional<Error> error) {
  Decision decision = leaving_ ? Decision::kPause : Decision::kContinue;
  if (standing_decision(trial_.iteration) == Decision::kStop) decision = Decision::kStop;
  held_reply_ = {trial_.index, decision, save, std::move(error)};
  release_reply();
}

void TrialRun::release_reply() {
  if (!held_reply_ || saves_.is_backlogged()) return;
  if (!held_reply_->error) held_reply_->error = save_error_;
  ledger_.order(std::move(*held_reply_));
  held_reply_.reset();
}

void TrialRun::handle(event::WorkerEnded ended, Now /*now*/) {
  has_worker_ = false;
  held_reply_.reset();
  saves_.on_worker_ended();
  const bool stopped = standing_decision(trial_.iteration) == Decision::kStop;
  // The trial may have caught these.
  if (ended.error.is_null() && (misuse_ || save_error_)) {
    ended.error = misuse_ ? engine_failure(*misuse_) : save_failure();
  }
  if (ended.killed) {
    ledger_.record(fact::Suspended{trial_.index});
  } else if (!ended.error.is_null()) {
    // A signal for the whole job may well have ended a data loader first.
    if (context_.draining && !misuse_) ended.error.set("interrupted", true);
    const bool retryable = !misuse_ && !ended.error["repeats"].is_true();
    fail_trial(ledger_, trial_, std::move(ended.error), retryable);
  } else if (leaving_ && !stopped && !ended.returned) {
    left_cleanly_ = true;
    ledger_.record(fact::Suspended{trial_.index});
  } else {
    finish();
  }
  context_.retention.apply(trial_);
}

void TrialRun::finish() {
  if (trial_.iteration < trial_.extended_to.value_or(0) && !trial_.stop_iteration) {
    ledger_.notify(text("Trial {} was extended to iteration {}, but its function returned at {}.",
                        trial_.id, *trial_.extended_to, trial_.iteration));
  } else if (trial_.origin() && trial_.history.empty()) {
    ledger_.notify(
        text("The clone {} had nothing left to train. Use extend(iterations=) for it.", trial_.id));
  }
  if (ledger_.scheduler().traits().clones && !is_worth_waiting_for() && trial_.iteration > 1) {
    context_.fatal = text("The scheduler clones trials, and trial {} never saved its state. {}",
                          trial_.id, how_to_save(ledger_.settings()));
    fail_trial(ledger_, trial_, engine_failure(Error(ErrorKind::kInvalid, context_.fatal)), false);
  } else {
    ledger_.record(fact::Finished{trial_.index});
  }
}

void TrialRun::handle(const event::RestoreFailed& failed, Now /*now*/) {
  has_worker_ = false;
  ledger_.record(fact::Suspended{trial_.index});
  if (!trial_.resumed_from) {
    // Its results so far stay, as an earlier generation's.
    ledger_.record(fact::Cloned{.trial = trial_.index, .config = trial_.config()});
  } else if (const TrialCheckpoint* lost = trial_.find_checkpoint(*trial_.resumed_from);
             lost != nullptr && lost->committed()) {
    ledger_.record(fact::Dropped{trial_.index, lost->id, fact::DropReason::kDamaged});
  }
  context_.retention.update_index(trial_, true);
  std::string fallback = trial_.origin() ? "its donor's checkpoint" : "the start";
  if (const TrialCheckpoint* older = trial_.resume_point()) fallback = older->name;
  ledger_.notify(text("{} Trial {} resumes from {} instead.", failed.message, trial_.id, fallback));
}

void TrialRun::handle(const event::Written& written, Now /*now*/) {
  saves_.on_written(written);
  release_reply();
}

Value TrialRun::save_failure() const {
  Value error = engine_failure(*save_error_);
  if (save_was_interrupted_) error.set("interrupted", true);
  return error;
}

void TrialRun::handle(const event::WriteFailed& failed, Now /*now*/) {
  save_was_interrupted_ = failed.interrupted;
  save_error_ = Error(ErrorKind::kStorage, "A checkpoint could not be saved. " + failed.message);
  // Before the drop, which would otherwise leave the trial finished without its checkpoint.
  if (trial_.status == TrialStatus::kSaving || (left_cleanly_ && !trial_.ended())) {
    fail_trial(ledger_, trial_, save_failure(), !misuse_);
  } else if (!has_worker_ && !failed.interrupted) {
    ledger_.notify(text("Trial {}: {}", trial_.id, save_error_->what()));
  }
  saves_.on_write_failed();
  release_reply();
}

}  // namespace waypost
