#include "control/trial.h"

#include <algorithm>
#include <array>

#include "base/files.h"

namespace waypost {
namespace {

[[noreturn]] void contradiction(const Trial& trial, std::string_view what) {
  fail(ErrorKind::kDamaged, "The journal contradicts itself: trial {} has {}.", trial.id, what);
}

std::optional<std::int64_t> add_count(std::optional<std::int64_t> total, const Value& step) {
  constexpr double kLargest = 1e18;
  const std::optional<double> count = step.as_number();
  const double sum = static_cast<double>(total.value_or(0)) + count.value_or(0);
  if (!count || !std::isless(std::abs(sum), kLargest)) return total;
  return total.value_or(0) + static_cast<std::int64_t>(*count);
}

}  // namespace

std::string_view status_name(TrialStatus status) {
  constexpr std::array<std::string_view, kTrialStatusCount> kNames = {
      "PENDING", "RUNNING", "SAVING", "TERMINATED", "ERROR"};
  return kNames[static_cast<std::size_t>(status)];
}

const TrialCheckpoint& Trial::checkpoint(std::size_t checkpoint_id) const {
  const auto found = std::ranges::lower_bound(checkpoints, checkpoint_id, {}, &TrialCheckpoint::id);
  if (found == checkpoints.end() || found->id != checkpoint_id) {
    contradiction(*this, "no such checkpoint");
  }
  return *found;
}

const TrialCheckpoint* Trial::resume_point() const {
  const auto newest = std::find_if(checkpoints.rbegin(), checkpoints.rend(),
                                   [](const TrialCheckpoint& each) { return each.committed(); });
  return newest != checkpoints.rend() ? &*newest : nullptr;
}

TrialResult Trial::result_of(const fact::Reported& report) const {
  static const TrialResult start;
  const TrialResult& previous = iteration > 0 ? history[iteration - 1] : start;
  const double seconds = report.metrics["time_this_iter_s"].as_number().value_or(report.seconds);
  return {
      .iteration = report.iteration,
      .metrics = report.metrics,
      .time = report.time,
      .seconds = seconds,
      .total_seconds = previous.total_seconds + seconds,
      .total_timesteps = add_count(previous.total_timesteps, report.metrics["timesteps_this_iter"]),
      .total_episodes = add_count(previous.total_episodes, report.metrics["episodes_this_iter"]),
      .attempt = attempt,
      .pid = report.pid,
      .decision = report.decision};
}

void Trial::apply(const fact::Started& started, std::size_t session) {
  status = TrialStatus::kRunning;
  save_missing = false;
  iteration = started.checkpoint ? checkpoint(*started.checkpoint).iteration : 0;
  attempt = {session, iteration, iteration > 0 ? history[iteration - 1].total_seconds : 0};
}

void Trial::apply(const fact::Tracking& /*tracking*/) { tracked = true; }

void Trial::apply(const fact::Reported& report) {
  if (report.iteration != iteration + 1) contradiction(*this, "a gap in its results");
  TrialResult result = result_of(report);
  iteration = report.iteration;
  if (history.size() < iteration) history.resize(iteration);
  history[iteration - 1] = std::move(result);
  judged_through = std::max(judged_through, iteration);
  if (report.decision == Decision::kStop && !stop_iteration) stop_iteration = iteration;
  if (report.checkpoint) {
    name_checkpoint(*report.checkpoint);
    history[iteration - 1].checkpoint = report.checkpoint;
  }
}

void Trial::apply(const fact::Saving& saving) {
  TrialCheckpoint& named = name_checkpoint(saving.checkpoint);
  named.scored = saving.scored && iteration > 0;
  named.final = saving.final;
  if (named.scored) history[iteration - 1].checkpoint = saving.checkpoint;
}

// Until the save point, a checkpoint moves along with the step's results.
TrialCheckpoint& Trial::name_checkpoint(std::size_t checkpoint_id) {
  if (checkpoint_id >= next_checkpoint) {
    next_checkpoint = checkpoint_id + 1;
    return checkpoints.emplace_back(TrialCheckpoint{.id = checkpoint_id, .iteration = iteration});
  }
  auto& named = const_cast<TrialCheckpoint&>(checkpoint(checkpoint_id));
  if (named.iteration > 0) history[named.iteration - 1].checkpoint.reset();
  named.iteration = iteration;
  return named;
}

void Trial::apply(const fact::Committed& committed) {
  if (!is_contained_path(committed.name))
    contradiction(*this, "a checkpoint outside its directory");
  auto& named = const_cast<TrialCheckpoint&>(checkpoint(committed.checkpoint));
  named.name = committed.name;
  named.footprint = committed.footprint;
  terminate_if_saved();
}

void Trial::apply(const fact::Dropped& dropped) {
  const TrialCheckpoint& gone = checkpoint(dropped.checkpoint);
  if (dropped.reason == fact::DropReason::kRetention) deleted_names.push_back(gone.name);
  if (dropped.reason == fact::DropReason::kUnsaved) save_missing = true;
  if (!gone.committed() && gone.iteration > 0 && gone.iteration <= history.size() &&
      history[gone.iteration - 1].checkpoint == gone.id) {
    history[gone.iteration - 1].checkpoint.reset();
  }
  checkpoints.erase(checkpoints.begin() + (&gone - checkpoints.data()));
  terminate_if_saved();
}

void Trial::apply(const fact::Finished& /*finished*/) {
  // A run that ends sooner than an earlier attempt got leaves none of that attempt's results.
  if (status == TrialStatus::kRunning) history.resize(iteration);
  status = TrialStatus::kSaving;
  error = Value();
  terminate_if_saved();
}

void Trial::terminate_if_saved() {
  if (status == TrialStatus::kSaving && !has_unwritten()) status = TrialStatus::kTerminated;
}

void Trial::apply(const fact::Failed& failed) {
  ++(failed.counted ? failures : interruptions);
  error = failed.error;
  status = failed.retry ? TrialStatus::kPending : TrialStatus::kError;
}

void Trial::apply(const fact::Reopened& reopened) {
  status = TrialStatus::kPending;
  failures = 0;
  error = Value();
  if (!reopened.from_scratch) return;
  // The earlier generation's checkpoints stay on disk, but nothing falls back to them.
  ++generation;
  history.clear();
  checkpoints.clear();
  iteration = judged_through = 0;
  stop_iteration.reset();
}

void Trial::interrupt() {
  interruptions = 0;
  const bool stopped = stop_iteration && iteration >= *stop_iteration;
  if (status == TrialStatus::kRunning && stopped && !has_unwritten() && !save_missing) {
    apply(fact::Finished{index});
  }
  while (has_unwritten()) checkpoints.pop_back();
  if (!ended()) status = TrialStatus::kPending;
}

}  // namespace waypost
