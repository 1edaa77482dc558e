#include "control/trial_run.h"

#include "base/clock.h"
#include "base/json.h"
#include "control/ranking.h"
#include "control/result_view.h"

namespace waypost {
namespace {

constexpr std::size_t kKeysShown = 20;
constexpr std::size_t kMaxInterruptions = 3;

std::optional<std::size_t> resume_id(const Trial& trial) {
  const TrialCheckpoint* newest = trial.resume_point();
  return newest != nullptr ? std::optional(newest->id) : std::nullopt;
}

std::string missing_metric(const std::string& metric, const Value& metrics) {
  if (const Value* reported = metrics.find_nested(metric)) {
    return text("The metric '{}' must be a number, and the trial reported {}.", metric,
                preview(*reported));
  }
  std::vector<std::string> keys = leaf_paths(metrics);
  const std::string hint = did_you_mean(metric, keys);
  if (keys.size() > kKeysShown) {
    keys.resize(kKeysShown);
    keys.emplace_back("...");
  }
  return text(
      "The search is for the metric '{}', and the trial reported only: {}.{} Correct the name, or "
      "set TUNE_DISABLE_STRICT_METRIC_CHECKING=1 if only some reports have it.",
      metric, keys.empty() ? "nothing" : join(keys, ", "), hint);
}

}  // namespace

void fail_trial(Ledger& ledger, const Trial& trial, Value error, bool retryable) {
  // A signal for the whole job may reach a trial before the driver, and must not fail it for good.
  const bool excused = error["interrupted"].is_true() && trial.interruptions < kMaxInterruptions;
  const bool retry =
      excused || (retryable && trial.failures < ledger.settings().max_failures.value_or(SIZE_MAX));
  ledger.order(command::RecordError{trial.id, error});
  ledger.record(fact::Failed{trial.index, std::move(error), retry, !excused});
}

TrialRun::TrialRun(Ledger& ledger, RetentionKeeper& retention, const StopRule& stop_rule,
                   const Trial& trial, Grant grant, Now now)
    : ledger_(ledger),
      retention_(retention),
      stop_rule_(stop_rule),
      trial_(trial),
      grant_(std::move(grant)),
      resumed_from_(resume_id(trial)),
      saves_(ledger, retention, trial, resumed_from_) {
  ledger_.record(fact::Started{trial.index, now.wall, resumed_from_, grant_.resources.to_value()});
  // The seed is the same in every attempt, so that set-up code draws the same numbers again.
  const std::uint32_t seed = ledger_.settings().random("worker").fork(trial.index).seed32();
  ledger_.order(command::StartTrial{trial.index, trial.id, ledger_.state().trial_name(trial),
                                    trial.config, grant_, seed,
                                    resumed_from_ ? trial.checkpoint(*resumed_from_).name : ""});
}

Decision TrialRun::standing_decision(std::size_t iteration) const {
  return iteration >= trial_.stop_iteration.value_or(SIZE_MAX) ? Decision::kStop
                                                               : Decision::kContinue;
}

Decision TrialRun::judge(const TrialResult& result) const {
  const ResultView view(trial_, result);
  if (stop_rule_.stops(view)) return Decision::kStop;
  // An iteration that runs again gets the answer it got before.
  if (!trial_.is_unjudged(result.iteration)) return standing_decision(result.iteration);
  for (const std::string& key : stop_rule_.keys_absent_from(view)) {
    ledger_.notify_once("stop " + key,
                        text("stop= names '{}', which trial {} did not report.{}", key, trial_.id,
                             did_you_mean(key, leaf_paths(view.metrics()))));
  }
  return ledger_.scheduler().judge(view);
}

std::optional<Error> TrialRun::misuse(const TrialResult& result) const {
  const Settings& settings = ledger_.settings();
  if (!trial_.tracked && (settings.checkpoint_frequency > 0 || settings.checkpoint_at_end)) {
    return Error(ErrorKind::kInvalid,
                 "checkpoint_frequency and checkpoint_at_end need to know what to save. Call "
                 "tune.track(...) before the first report, or remove those settings.");
  }
  const bool only_done = result.metrics.map().size() == 1 && result.metrics.find("done") != nullptr;
  if (only_done || settings.source["lenient_metrics"].is_true()) return std::nullopt;
  for (const std::string& metric : settings.required_metrics) {
    if (ResultView(trial_, result).number(metric)) continue;
    return Error(ErrorKind::kInvalid, missing_metric(metric, result.metrics));
  }
  return std::nullopt;
}

void TrialRun::note_tracking() {
  if (!trial_.tracked) ledger_.record(fact::Tracking{trial_.index});
}

void TrialRun::handle(event::Reported reported, Now now) {
  if (reported.tracked) note_tracking();
  fact::Reported report{.trial = trial_.index,
                        .generation = trial_.generation,
                        .iteration = trial_.iteration + 1,
                        .time = now.wall,
                        .seconds = to_whole_microseconds(reported.seconds),
                        .pid = reported.pid,
                        .metrics = std::move(reported.metrics)};
  const TrialResult result = trial_.result_of(report);
  std::optional<Error> error = misuse(result);
  if (error) {
    misuse_ = error;
  } else {
    report.decision = judge(result);
  }
  const bool stopping = report.decision == Decision::kStop;
  if (reported.offer || saves_.has_reservation() ||
      (reported.tracked && (stopping || saves_.is_new_best(result)))) {
    report.checkpoint = saves_.reserve();
    const auto& objective = ledger_.settings().checkpoint_objective;
    if (objective && !ResultView(trial_, result).number(objective->metric)) {
      ledger_.notify_once(
          "score", text("A checkpoint of trial {} has no '{}', the checkpoint_score_attribute, so "
                        "it ranks last.{}",
                        trial_.id, objective->metric,
                        did_you_mean(objective->metric, leaf_paths(result.metrics))));
    }
  }
  ledger_.record(std::move(report));
  if (reported.offer) saves_.accept(std::move(*reported.offer), 0, now.steady);
  reply(false, std::move(error));
}

void TrialRun::handle(const event::SavePoint& point, Now now) {
  note_tracking();
  const bool named = saves_.has_reservation();
  const bool save = named || point.must_save || point.returned ||
                    standing_decision(trial_.iteration) == Decision::kStop ||
                    saves_.is_periodic_save_due(point.steps, now.steady);
  if (save && (!named || point.returned)) {
    // Code before the return may have changed the state, so it takes a score only if that score
    // is waiting for a checkpoint.
    const bool scored = point.scored && (named || !point.returned);
    ledger_.record(fact::Saving{trial_.index, saves_.reserve(), scored, point.returned});
  }
  reply(save);
}

void TrialRun::handle(event::Snapshotted snapshotted, Now now) {
  if (!saves_.has_reservation()) {
    ledger_.order(command::DiscardDraft{snapshotted.offer.draft});
    reply(false, Error(ErrorKind::kInvalid, "The worker sent a snapshot that was not asked for."));
    return;
  }
  saves_.accept(std::move(snapshotted.offer), snapshotted.seconds, now.steady);
  reply(false);
}

void TrialRun::reply(bool save, std::optional<Error> error) {
  held_reply_ = {trial_.index, standing_decision(trial_.iteration), save, std::move(error)};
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
  if (ended.killed) return;
  // The trial may have caught these.
  if (ended.error.is_null() && (misuse_ || save_error_)) {
    ended.error = engine_failure(misuse_ ? *misuse_ : *save_error_);
  }
  if (ended.error.is_null()) {
    ledger_.record(fact::Finished{trial_.index});
    retention_.apply(trial_);
  } else {
    fail_trial(ledger_, trial_, std::move(ended.error), !misuse_);
  }
}

void TrialRun::handle(const event::RestoreFailed& failed, Now /*now*/) {
  has_worker_ = false;
  if (!resumed_from_) return;
  ledger_.record(fact::Dropped{trial_.index, *resumed_from_, fact::DropReason::kDamaged});
  retention_.on_resume_point_lost(trial_);
  const TrialCheckpoint* older = trial_.resume_point();
  ledger_.notify(text("{} Trial {} resumes from {} instead.", failed.message, trial_.id,
                      older != nullptr ? older->name : "the start"));
}

void TrialRun::handle(const event::Written& written, Now /*now*/) {
  saves_.on_written(written);
  release_reply();
}

void TrialRun::handle(const event::WriteFailed& failed, Now /*now*/) {
  save_error_ = Error(ErrorKind::kStorage, "A checkpoint could not be saved. " + failed.message);
  // Before the drop, which would otherwise leave the trial finished without its checkpoint.
  if (trial_.status == TrialStatus::kSaving) {
    fail_trial(ledger_, trial_, engine_failure(*save_error_), !misuse_);
  } else if (!has_worker_) {
    ledger_.notify(text("Trial {}: {}", trial_.id, save_error_->what()));
  }
  saves_.on_write_failed();
  release_reply();
}

}  // namespace waypost
