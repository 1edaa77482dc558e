#include "control/trial_run.h"

#include "base/clock.h"
#include "control/failure_advice.h"
#include "control/result_warnings.h"
#include "state/ranking.h"
#include "state/result_view.h"

namespace waypost {
namespace {

constexpr std::size_t kMaxInterruptions = 3;

}  // namespace

void fail_trial(Ledger& ledger, const Trial& trial, Value error, Retry retry) {
  // A signal for the whole job may reach a trial before the driver, and must not fail it for good.
  const bool excused = retry == Retry::kAlways ||
                       (error["interrupted"].is_true() && trial.interruptions < kMaxInterruptions);
  const bool has_retries = trial.failures < ledger.settings().max_failures.value_or(SIZE_MAX);
  ledger.order(command::RecordError{trial.directory, error});
  ledger.record(fact::Failed{.trial = trial.index,
                             .error = std::move(error),
                             .retry = excused || (retry == Retry::kIfAllowed && has_retries),
                             .counted = !excused});
}

fact::Reported report_fact(const Trial& trial, const event::Reported& reported, Value metrics,
                           Now now) {
  return {.trial = trial.index,
          .generation = trial.generation(),
          .iteration = trial.iteration + 1,
          .time = now.wall,
          .seconds = to_whole_microseconds(reported.seconds),
          .pid = reported.pid,
          .metrics = std::move(metrics),
          .can_pause = reported.can_pause};
}

TrialRun::TrialRun(RunContext& context, const Trial& trial)
    : context_(context),
      ledger_(context.ledger),
      trial_(trial),
      saves_(ledger_, context.retention, trial, context.save_costs[trial.index]) {}

bool TrialRun::can_start_again() const {
  return phase_ == Phase::kSuspended && trial_.tracked && saves_.is_newest_in_memory() &&
         !saves_.is_backlogged();
}

bool TrialRun::can_rescale() const {
  return phase_ == Phase::kTraining && can_save() && !trial_.stop_iteration;
}

void TrialRun::start(Grant grant, Now now) {
  const TrialCheckpoint* own =
      trial_.has_unwritten() ? &trial_.checkpoints.back() : trial_.resume_point();
  const Random seeds = ledger_.settings().random("worker");
  const std::optional<std::size_t> seed_of = trial_.generations.back().seed_of;
  // The seed is the same in every attempt, so that set-up code draws the same numbers again.
  command::StartTrial start{.trial = trial_.index,
                            .id = trial_.id,
                            .name = trial_.name,
                            .directory = trial_.directory,
                            .config = trial_.config(),
                            .grant = grant,
                            .seed = seeds.fork(seed_of.value_or(trial_.index)).seed32(),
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
    if (seed_of) start.training_seed = seeds.fork(trial_.index).fork(trial_.generation()).seed32();
  }
  phase_ = Phase::kTraining;
  attempt_ = {.grant = grant, .has_checkpoint = start.restore.has_value()};
  if (own != nullptr && !own->committed()) attempt_.unwritten_source = own->id;
  if (start.restore) saves_.on_resumed(now.steady);
  ledger_.record(
      fact::Started{trial_.index, now.wall, own != nullptr ? std::optional(own->id) : std::nullopt,
                    grant.resources.to_value(),
                    ledger_.settings().workers ? std::optional(grant.ranks) : std::nullopt});
  start.rescale_count = trial_.rescale_count;
  ledger_.order(std::move(start));
}

void TrialRun::kill() {
  if (!has_worker() || std::exchange(attempt_.kill_ordered, true)) return;
  ledger_.order(command::KillTrial{trial_.index});
}

bool TrialRun::should_pause() const {
  return current_decision() == Decision::kPause || trial_.held || attempt_.signalled ||
         context_.draining;
}

// Call this only where the trial can save and has more to do. If it returns true, the trial must
// leave.
bool TrialRun::begin_rescale() {
  return current_decision() != Decision::kStop && context_.rescales.begin(trial_.index);
}

void TrialRun::warn_if_unable_to_pause() {
  if (can_save()) return;
  ledger_.notify_once(
      "pause", text("Trial {} should {}, and goes on until it reports a checkpoint. {}", trial_.id,
                    context_.rescales.is_requested(trial_.index) ? "be rescaled" : "pause",
                    saving_advice(ledger_.settings())));
}

void TrialRun::record_tracking() {
  if (!trial_.tracked) ledger_.record(fact::Tracking{trial_.index});
}

void TrialRun::handle(const event::Tracking& /*tracking*/, Now /*now*/) {
  record_tracking();
  ledger_.order(command::Reply{trial_.index});
}

void TrialRun::handle(const event::Warned& warned, Now /*now*/) {
  ledger_.notify_once("warning " + warned.topic, text("Trial {}: {}", trial_.id, warned.message));
}

void TrialRun::handle(const event::Placed& placed, Now /*now*/) {
  ledger_.record(fact::Placed{trial_.index, placed.host, placed.address});
}

void TrialRun::handle(event::Reported reported, Now now) {
  attempt_.signalled = attempt_.signalled || reported.signalled;
  if (reported.tracked) record_tracking();
  fact::Reported report = report_fact(trial_, reported, std::move(reported.metrics), now);
  const TrialResult result = trial_.result_of(report);
  std::optional<Error> error = decide(report, result);
  if (error) misuse_ = error;
  if (reported.pending || saves_.has_reservation() ||
      (reported.tracked && saves_.is_due_for(result, report.decision))) {
    report.checkpoint = saves_.reserve();
    warn_of_missing_score(result);
  }
  ledger_.record(std::move(report));
  if (reported.pending) attempt_.has_checkpoint = true;
  if (trial_.held || context_.rescales.is_requested(trial_.index)) warn_if_unable_to_pause();

  if (trial_.tracked) {
    phase_ = Phase::kTraining;  // A tracked trial leaves at its save point instead.
  } else if (reported.can_pause) {
    leave_if(should_pause() || begin_rescale());
  } else {
    // A trial that never saves has nothing to wait for when its process must end.
    leave_if((context_.draining || attempt_.signalled) && !attempt_.has_checkpoint);
  }
  if (reported.pending) {
    if (is_leaving()) saves_.keep_for_resume(*reported.pending);
    saves_.accept(std::move(*reported.pending), 0, now.steady);
  }
  reply({.error = std::move(error)});
}

// Fills in the report's decision. Returns the user's mistake, if there is one.
std::optional<Error> TrialRun::decide(fact::Reported& report, const TrialResult& result) {
  ResultEvaluator& evaluator = context_.evaluator;
  if (std::optional<Error> misuse = evaluator.find_misuse(trial_, result)) return misuse;
  auto [decision, advice, reason] = evaluator.evaluate(trial_, result);
  if (decision == Decision::kPause && !result.can_pause &&
      trial_.needs_decision(result.iteration)) {
    warn_if_unable_to_pause();
    decision = Decision::kContinue;
  }
  report.decision = decision;
  report.advice = std::move(advice);
  report.reason = std::move(reason);
  return decision == Decision::kStop ? std::nullopt : evaluator.reallocate(trial_, result);
}

void TrialRun::warn_of_missing_score(const TrialResult& result) {
  const std::optional<Objective>& objective = ledger_.settings().retention.objective;
  if (!objective || ResultView(trial_, result).number(objective->metric)) return;
  ledger_.warn(
      {"unreported", objective->metric,
       text("A checkpoint of trial {} has no '{}', the checkpoint_score_attribute, so it ranks "
            "last.{}",
            trial_.id, objective->metric,
            did_you_mean(objective->metric, leaf_paths(result.metrics)))});
}

void TrialRun::handle(const event::SavePoint& point, Now now) {
  using enum event::SavePoint::Kind;
  record_tracking();
  attempt_.signalled = attempt_.signalled || point.signalled;
  if (point.kind == kMidStep) {
    handle_mid_step(point);
    return;
  }
  const bool returned = point.kind == kReturned;
  leave_if(!returned && (should_pause() || (point.kind == kOptional && begin_rescale())));
  // The last report may have reserved a checkpoint, and then its fact names that checkpoint
  // already.
  const bool reserved = saves_.has_reservation();
  const bool save = reserved || should_save(point, now);
  if (save && (!reserved || returned)) {
    // Code before the return may have changed the state, so the final checkpoint takes a score only
    // if that score is waiting for a checkpoint.
    ledger_.record(fact::Saving{.trial = trial_.index,
                                .checkpoint = saves_.reserve(),
                                .scored = point.scored && (reserved || !returned),
                                .final = returned});
  }
  reply({.save = save});
}

bool TrialRun::should_save(const event::SavePoint& point, Now now) const {
  return is_leaving() || point.kind != event::SavePoint::Kind::kOptional || saves_.is_owed() ||
         (current_decision() == Decision::kStop && saves_.is_due_at_stop()) ||
         point.is_due.value_or(saves_.is_periodic_save_due(point.steps, now.steady));
}

// A policy's decision is about the state at the end of the step, so it does not apply here.
void TrialRun::handle_mid_step(const event::SavePoint& point) {
  leave_if(current_decision() == Decision::kContinue && (should_pause() || begin_rescale()));
  if (is_leaving()) {
    ledger_.record(fact::Saving{
        .trial = trial_.index, .checkpoint = saves_.reserve(), .scored = point.scored});
  }
  held_reply_ = {.trial = trial_.index,
                 .decision = is_leaving() ? Decision::kPause : Decision::kContinue,
                 .save = is_leaving()};
  release_reply();
}

void TrialRun::handle(event::Snapshotted snapshotted, Now now) {
  if (!saves_.has_reservation()) {
    ledger_.order(command::DiscardCheckpoint{snapshotted.pending.handle});
    reply({.error =
               Error(ErrorKind::kInvalid, "The worker sent a snapshot that was not asked for.")});
    return;
  }
  if (is_leaving()) saves_.keep_for_resume(snapshotted.pending);
  saves_.accept(std::move(snapshotted.pending), snapshotted.seconds, now.steady);
  reply();
}

// Fills in the trial and the decision.
void TrialRun::reply(command::Reply reply) {
  reply.trial = trial_.index;
  reply.decision = is_leaving() ? Decision::kPause : Decision::kContinue;
  if (current_decision() == Decision::kStop) reply.decision = Decision::kStop;
  held_reply_ = std::move(reply);
  release_reply();
}

void TrialRun::release_reply() {
  if (!held_reply_ || saves_.is_backlogged()) return;
  if (!held_reply_->error && save_failure_) held_reply_->error = save_failure_->error;
  ledger_.order(std::move(*held_reply_));
  held_reply_.reset();
}

void TrialRun::handle(event::WorkerEnded ended, Now /*now*/) {
  const bool paused = is_leaving() && current_decision() != Decision::kStop && !ended.returned;
  phase_ = Phase::kExited;
  held_reply_.reset();
  saves_.on_worker_ended();
  if (attempt_.lost_source && ended.killed) ended = {.trial = ended.trial, .error = save_error()};
  // The trial's code may have caught the error that a reply raised in it.
  if (ended.error.is_null() && (misuse_ || save_failure_)) {
    ended.error = misuse_ ? engine_failure(*misuse_) : save_error();
  }
  if (ended.killed) {
    ledger_.record(fact::Suspended{trial_.index});
  } else if (!ended.error.is_null()) {
    fail(std::move(ended.error));
  } else if (paused) {
    phase_ = Phase::kSuspended;
    ledger_.record(fact::Suspended{trial_.index});
  } else {
    finish();
  }
  context_.retention.apply(trial_);
}

void TrialRun::fail(Value error) {
  Retry retry = retry_rule();
  if (retry == Retry::kIfAllowed && error["repeats"].is_true()) retry = Retry::kNever;
  if (retry == Retry::kAlways) error.set("interrupted", true);
  std::optional<Resources> larger;
  if (error["out_of_gpu_memory"].is_true() && ledger_.settings().retries_out_of_gpu_memory &&
      retry != Retry::kNever) {
    larger = with_larger_gpu_share(grant(), context_.pool);
  }
  append_advice(error, gpu_advice(error, grant(), context_.pool, larger.has_value()));
  if (larger) {
    // These retries need no limit, since the share doubles each time.
    retry = Retry::kAlways;
    ledger_.record(fact::Rescaled{.trial = trial_.index, .resources = larger->to_value()});
  }
  fail_trial(ledger_, trial_, std::move(error), retry);
}

Retry TrialRun::retry_rule() const {
  if (misuse_) return Retry::kNever;
  // A signal for the whole job may well have ended a data loader first. An error that has another
  // cause comes again after the resume.
  return context_.draining ? Retry::kAlways : Retry::kIfAllowed;
}

void TrialRun::finish() {
  if (trial_.iteration < trial_.extended_to.value_or(0) && !trial_.stop_iteration) {
    ledger_.notify(text("Trial {} was extended to iteration {}, but its function returned at {}.",
                        trial_.id, *trial_.extended_to, trial_.iteration));
  } else if (trial_.origin() && trial_.history.empty()) {
    ledger_.notify(
        text("The clone {} had nothing left to train. Use extend(iterations=) for it.", trial_.id));
  }
  if (ledger_.scheduler().traits().clones && !can_save() && trial_.iteration > 1) {
    context_.fatal_error =
        text("The scheduler clones trials, and trial {} never saved its state. {}", trial_.id,
             saving_advice(ledger_.settings()));
    fail_trial(ledger_, trial_, engine_failure(Error(ErrorKind::kInvalid, context_.fatal_error)),
               Retry::kNever);
  } else {
    ledger_.record(fact::Finished{trial_.index});
  }
}

void TrialRun::handle(const event::RestoreFailed& failed, Now /*now*/) {
  phase_ = Phase::kExited;
  ledger_.record(fact::Suspended{trial_.index});
  if (!trial_.resumed_from) {
    // The donor's checkpoint is damaged, so the clone starts over in a new generation. Its results
    // so far stay with the old one.
    ledger_.record(fact::Cloned{.trial = trial_.index, .config = trial_.config()});
  } else if (const TrialCheckpoint* lost = trial_.find_checkpoint(*trial_.resumed_from);
             lost != nullptr && lost->committed()) {
    ledger_.record(fact::Dropped{trial_.index, lost->id, fact::DropReason::kDamaged});
  }
  context_.retention.keep_fallbacks(trial_);
  std::string fallback = trial_.origin() ? "its donor's checkpoint" : "the start";
  if (const TrialCheckpoint* older = trial_.resume_point()) fallback = older->name;
  ledger_.notify(text("{} Trial {} resumes from {} instead.", failed.message, trial_.id, fallback));
}

void TrialRun::handle(const event::Written& written, Now /*now*/) {
  saves_.on_written(written);
  if (attempt_.unwritten_source) {
    const TrialCheckpoint* source = trial_.find_checkpoint(*attempt_.unwritten_source);
    if (source == nullptr || source->committed()) attempt_.unwritten_source.reset();
  }
  release_reply();
}

Value TrialRun::save_error() const {
  Value error = engine_failure(save_failure_->error);
  if (save_failure_->interrupted) error.set("interrupted", true);
  return error;
}

void TrialRun::handle(const event::WriteFailed& failed, Now /*now*/) {
  save_failure_ = {
      .error = Error(ErrorKind::kStorage, "A checkpoint could not be saved. " + failed.message),
      .interrupted = failed.interrupted};
  // The failure is recorded before the drop, which would otherwise leave the trial finished without
  // its checkpoint.
  if (trial_.status == TrialStatus::kSaving || (phase_ == Phase::kSuspended && !trial_.ended())) {
    fail_trial(ledger_, trial_, save_error(), retry_rule());
  } else if (!has_worker() && !failed.interrupted) {
    ledger_.notify(text("Trial {}: {}", trial_.id, save_failure_->error.what()));
  }
  saves_.on_write_failed();
  // The worker would hear of the failure at its next report, but may be waiting for those files.
  if (has_worker() && attempt_.unwritten_source && !attempt_.kill_ordered && !held_reply_) {
    attempt_.lost_source = true;
    kill();
  }
  release_reply();
}

}  // namespace waypost
