#include "state/trial.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "base/paths.h"
#include "store/layout.h"

namespace waypost {
namespace {

constexpr double kLatestTime = 1e12;

[[noreturn]] void fail_contradiction(const Trial& trial, std::string_view what) {
  fail(ErrorKind::kDamaged,
       "The journal contradicts itself: trial {} has {}. Run `waypost repair` on it.", trial.id,
       what);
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
      "PENDING", "RUNNING", "SAVING", "TERMINATED", "ERROR", "PAUSED"};
  return kNames[static_cast<std::size_t>(status)];
}

const TrialCheckpoint* Trial::find_checkpoint(std::size_t checkpoint_id) const {
  const auto found = std::ranges::lower_bound(checkpoints, checkpoint_id, {}, &TrialCheckpoint::id);
  return found != checkpoints.end() && found->id == checkpoint_id ? &*found : nullptr;
}

const TrialCheckpoint& Trial::checkpoint(std::size_t checkpoint_id) const {
  const TrialCheckpoint* found = find_checkpoint(checkpoint_id);
  if (found == nullptr) fail_contradiction(*this, "no such checkpoint");
  return *found;
}

const TrialCheckpoint* Trial::checkpoint_at(const ResultRef& ref) const {
  const auto found = std::ranges::lower_bound(
      checkpoints, std::pair(ref.generation, ref.iteration), {},
      [](const TrialCheckpoint& each) { return std::pair(each.generation, each.iteration); });
  return found != checkpoints.end() && found->generation == ref.generation ? &*found : nullptr;
}

const TrialCheckpoint* Trial::newest_committed() const {
  const auto newest = std::find_if(checkpoints.rbegin(), checkpoints.rend(),
                                   [](const TrialCheckpoint& each) { return each.committed(); });
  return newest != checkpoints.rend() ? &*newest : nullptr;
}

const TrialCheckpoint* Trial::resume_point() const {
  const TrialCheckpoint* newest = newest_committed();
  return newest != nullptr && newest->generation == generation() ? newest : nullptr;
}

std::size_t Trial::rows_through(std::size_t of_generation, std::size_t at) const {
  const auto place = [](const TrialResult& row) {
    return std::pair(row.generation, row.iteration);
  };
  const std::pair last(of_generation, at);
  if (history.empty() || place(history.back()) <= last) return history.size();
  return static_cast<std::size_t>(std::ranges::upper_bound(history, last, {}, place) -
                                  history.begin());
}

const TrialResult* Trial::result_at(std::size_t of_generation, std::size_t at) const {
  const std::size_t rows = rows_through(of_generation, at);
  const TrialResult* last = rows > 0 ? &history[rows - 1] : nullptr;
  const bool is_it = last != nullptr && last->generation == of_generation && last->iteration == at;
  return is_it ? last : nullptr;
}

// Adds the row. It replaces any rows that an earlier attempt left for the iterations it covers.
TrialResult& Trial::advance_to(TrialResult result) {
  const auto after = [this](std::size_t at) {
    return history.begin() + static_cast<std::ptrdiff_t>(rows_through(generation(), at));
  };
  const auto first = after(iteration);
  iteration = result.iteration;
  const auto end = after(iteration);
  if (first == end) return *history.insert(first, std::move(result));
  history.erase(first + 1, end);
  return *first = std::move(result);
}

TrialResult* Trial::mutable_result_at(std::size_t of_generation, std::size_t at) {
  return const_cast<TrialResult*>(result_at(of_generation, at));
}

const TrialResult& Trial::totals_at(std::size_t of_generation, std::size_t at) const {
  static const TrialResult start;
  const std::size_t rows = rows_through(of_generation, at);
  if (rows > 0 && history[rows - 1].generation == of_generation) return history[rows - 1];
  const std::optional<Origin>& from = generations[of_generation].origin;
  return from ? from->totals : start;
}

TrialResult Trial::result_of(const fact::Reported& report) const {
  const TrialResult& previous = totals_at(generation(), iteration);
  const double seconds = report.metrics["time_this_iter_s"].as_number().value_or(report.seconds);
  return {
      .generation = generation(),
      .iteration = report.iteration,
      .metrics = report.metrics,
      .time = report.time,
      .seconds = seconds,
      .total_seconds = previous.total_seconds + seconds,
      .total_timesteps = add_count(previous.total_timesteps, report.metrics["timesteps_this_iter"]),
      .total_episodes = add_count(previous.total_episodes, report.metrics["episodes_this_iter"]),
      .attempt = attempt,
      .pid = report.pid,
      .decision = report.decision,
      .can_pause = report.can_pause,
      .by_stopper = report.advice.is_string() && report.advice.string() == "stopper"};
}

void Trial::apply(const fact::Started& started, std::size_t host) {
  status = TrialStatus::kRunning;
  save_missing = false;
  const std::size_t ranks = started.workers.value_or(1);
  if (workers > 0 && (ranks != workers || started.resources != granted)) ++rescale_count;
  workers = ranks;
  granted = started.resources;
  resumed_from = started.checkpoint;
  iteration =
      resumed_from ? checkpoint(*resumed_from).iteration : generations.back().start_iteration();
  const TrialResult& totals = totals_at(generation(), iteration);
  attempt = {host, iteration, totals.total_seconds, totals.total_timesteps.value_or(0)};
}

void Trial::apply(const fact::Tracking& /*tracking*/) { tracked = true; }

void Trial::apply(const fact::Reported& report) {
  if (report.iteration != iteration + 1) fail_contradiction(*this, "a gap in its results");
  if (!std::isless(std::abs(report.time), kLatestTime))
    fail_contradiction(*this, "an impossible date");
  TrialResult& row = advance_to(result_of(report));
  if (report.decision == Decision::kStop && !stop_iteration) {
    stop_iteration = iteration;
    stop_reason = report.reason;
  }
  if (report.decision == Decision::kPause && !pause_iteration) pause_iteration = iteration;
  decided_through = std::max(decided_through, iteration);
  if (report.checkpoint) {
    name_checkpoint(*report.checkpoint);
    row.checkpoint = report.checkpoint;
  }
}

void Trial::skip_results(std::span<const double> seconds) {
  const TrialResult& before = totals_at(generation(), iteration);
  advance_to(
      {.generation = generation(),
       .iteration = iteration + seconds.size(),
       .metrics = Value::Map(),
       .total_seconds = std::accumulate(seconds.begin(), seconds.end(), before.total_seconds),
       .total_timesteps = before.total_timesteps,
       .total_episodes = before.total_episodes,
       .attempt = attempt});
}

void Trial::apply(const fact::Saving& saving) {
  TrialCheckpoint& named = name_checkpoint(saving.checkpoint);
  TrialResult* result = mutable_result_at(generation(), iteration);
  named.scored = saving.scored && result != nullptr;
  named.final = saving.final;
  if (named.scored) result->checkpoint = saving.checkpoint;
}

// Adds the checkpoint at the current iteration, or moves it there. A step may report several
// results before it reaches its save point, and the checkpoint belongs to the last of them.
TrialCheckpoint& Trial::name_checkpoint(std::size_t checkpoint_id) {
  if (checkpoint_id >= next_checkpoint) {
    next_checkpoint = checkpoint_id + 1;
    return checkpoints.emplace_back(TrialCheckpoint{checkpoint_id, generation(), iteration});
  }
  auto& named = const_cast<TrialCheckpoint&>(checkpoint(checkpoint_id));
  detach_from_result(named);
  named.iteration = iteration;
  return named;
}

void Trial::detach_from_result(const TrialCheckpoint& named) {
  TrialResult* result = mutable_result_at(named.generation, named.iteration);
  if (result != nullptr && result->checkpoint == named.id) result->checkpoint.reset();
}

bool Trial::has_place_for(const TrialCheckpoint& found) const {
  const std::pair place(found.generation, found.iteration);
  return std::ranges::all_of(checkpoints, [&](const TrialCheckpoint& each) {
    if (!each.committed()) return true;
    const std::pair other(each.generation, each.iteration);
    return each.id < found.id ? other <= place : each.id > found.id && other >= place;
  });
}

void Trial::apply(const fact::Found& found) {
  TrialResult* result = mutable_result_at(found.generation, found.iteration);
  TrialCheckpoint added{.id = found.checkpoint,
                        .generation = found.generation,
                        .iteration = found.iteration,
                        .scored = found.scored && result != nullptr,
                        .final = found.final,
                        .pinned = missing_pins.contains(found.checkpoint)};
  if (has_unwritten() || found.generation > generation() || !has_place_for(added)) {
    fail_contradiction(*this, "a checkpoint that was found out of order");
  }
  if (added.scored) result->checkpoint = added.id;
  missing_pins.erase(added.id);
  if (const auto left = std::ranges::find(abandoned, added.id, &TrialCheckpoint::id);
      left != abandoned.end()) {
    added.pinned = left->pinned;
    abandoned.erase(left);
  }
  std::erase_if(deleted_names,
                [&](const std::string& deleted) { return checkpoint_id(deleted) == added.id; });
  next_checkpoint = std::max(next_checkpoint, added.id + 1);
  const auto next = std::ranges::upper_bound(checkpoints, added.id, {}, &TrialCheckpoint::id);
  checkpoints.insert(next, std::move(added));
  update_status_if_waiting();
}

void Trial::apply(const fact::Skipped& skipped) {
  iteration = skipped.iteration;
  decided_through = std::max(decided_through, iteration);
  attempt.start_iteration = std::min(attempt.start_iteration, iteration);
}

void Trial::apply(const fact::Committed& committed) {
  if (!is_contained_path(committed.name)) {
    fail_contradiction(*this, "a checkpoint outside its directory");
  }
  auto& named = const_cast<TrialCheckpoint&>(checkpoint(committed.checkpoint));
  // Retention assumes that commits are in order, and would otherwise delete a nameless directory.
  if (&named != checkpoints.data() && !(&named - 1)->committed()) {
    fail_contradiction(*this, "a checkpoint that was committed out of order");
  }
  named.name = committed.name;
  named.footprint = committed.footprint;
  generations[named.generation].has_saved = true;
  interruptions = 0;
  terminate_if_saved();
}

void Trial::apply(const fact::Dropped& dropped) {
  const auto left = std::ranges::find(abandoned, dropped.checkpoint, &TrialCheckpoint::id);
  if (left != abandoned.end()) {
    deleted_names.push_back(left->name);
    abandoned.erase(left);
    return;
  }
  const TrialCheckpoint& gone = checkpoint(dropped.checkpoint);
  if (dropped.reason == fact::DropReason::kRetention) deleted_names.push_back(gone.name);
  if (dropped.reason == fact::DropReason::kDamaged) abandoned.push_back(gone);
  if (dropped.reason == fact::DropReason::kMissing && gone.pinned) missing_pins.insert(gone.id);
  if (dropped.reason == fact::DropReason::kUnsaved) save_missing = true;
  if (!gone.committed()) detach_from_result(gone);
  checkpoints.erase(checkpoints.begin() + (&gone - checkpoints.data()));
  terminate_if_saved();
  update_status_if_waiting();
}

void Trial::apply(const fact::Pinned& pin) {
  const auto left = std::ranges::find(abandoned, pin.checkpoint, &TrialCheckpoint::id);
  (left != abandoned.end() ? *left : const_cast<TrialCheckpoint&>(checkpoint(pin.checkpoint)))
      .pinned = pin.pinned;
}

void Trial::apply(const fact::Finished& /*finished*/) {
  // If an earlier attempt got further than this one, its later results are discarded.
  history.resize(current_rows());
  status = TrialStatus::kSaving;
  error = Value();
  held = false;
  pause_iteration.reset();
  terminate_if_saved();
}

void Trial::terminate_if_saved() {
  if (status == TrialStatus::kSaving && !has_unwritten()) status = TrialStatus::kTerminated;
}

// Sets the status of a trial that has no worker and has not ended. The scheduler's pause takes
// effect only if there is a checkpoint to go on from.
void Trial::set_waiting_status() {
  const bool is_saved =
      pause_iteration && checkpoint_at({index, generation(), *pause_iteration}) != nullptr;
  status = held || is_saved ? TrialStatus::kPaused : TrialStatus::kPending;
  if (status == TrialStatus::kPaused) chosen = false;
}

void Trial::update_status_if_waiting() {
  if (status == TrialStatus::kPending || status == TrialStatus::kPaused) set_waiting_status();
}

void Trial::apply(const fact::Failed& failed) {
  ++(failed.counted ? failures : interruptions);
  error = failed.error;
  status = TrialStatus::kError;
  if (failed.retry) {
    set_waiting_status();
  } else {
    pause_iteration.reset();
  }
}

void Trial::apply(const fact::Reopened& reopened) {
  status = TrialStatus::kPending;
  failures = 0;
  held = false;
  error = Value();
  if (!reopened.resources.is_null()) resources = reopened.resources;
  if (!reopened.from_scratch) return;
  history.clear();
  abandoned.insert(abandoned.end(), checkpoints.begin(), checkpoints.end());
  checkpoints.clear();
  begin_generation(config(), std::nullopt);
  extended_to.reset();
  stop_iteration.reset();
}

void Trial::apply(const fact::Suspended& /*suspended*/) { set_waiting_status(); }

void Trial::apply(const fact::Resumed& /*resumed*/) {
  // Ending the user's pause does not end a pause of the scheduler's.
  if (!std::exchange(held, false)) pause_iteration.reset();
  update_status_if_waiting();
}

void Trial::apply(const fact::Chosen& /*choice*/) {
  if (status == TrialStatus::kPaused) pause_iteration.reset();
  held = false;
  chosen = true;
  update_status_if_waiting();
}

void Trial::apply(const fact::Rescaled& rescaled) {
  if (rescaled.workers) wanted_workers = rescaled.workers;
  if (!rescaled.resources.is_null()) resources = rescaled.resources;
  if (!rescaled.by_hand.is_null()) is_sized_by_hand = rescaled.by_hand.is_true();
}

void Trial::apply(const fact::Held& /*hold*/) {
  held = true;
  update_status_if_waiting();
}

void Trial::apply(const fact::Stopped& stopped) {
  stop_reason = stopped.reason;
  stop_iteration = status == TrialStatus::kRunning ? iteration : decided_through;
  pause_iteration.reset();
  held = false;
  if (status != TrialStatus::kRunning) apply(fact::Finished{index});
}

void Trial::apply(const fact::Extended& extended) {
  extended_to = extended.iteration;
  stop_iteration.reset();
  pause_iteration.reset();
  for (TrialCheckpoint& each : checkpoints) each.final = false;
  if (status == TrialStatus::kRunning) return;
  failures = 0;
  error = Value();
  set_waiting_status();
}

void Trial::begin_generation(Value new_config, std::optional<Origin> from) {
  generations.push_back({std::move(new_config), std::move(from)});
  iteration = decided_through = generations.back().start_iteration();
  attempt = {attempt.host};
  pause_iteration.reset();
  set_waiting_status();
}

void Trial::interrupt() {
  interruptions = 0;
  const bool stopped = stop_iteration && iteration >= *stop_iteration;
  if (status == TrialStatus::kRunning && stopped && !has_unwritten() && !save_missing) {
    apply(fact::Finished{index});
  }
  // A kill between a Found and its Committed leaves one that is not among the last.
  std::erase_if(checkpoints, [this](const TrialCheckpoint& each) {
    if (!each.committed()) detach_from_result(each);
    return !each.committed();
  });
  if (!ended()) set_waiting_status();
}

fact::Cloned clone_fact(std::size_t trial, const Trial& donor, const TrialCheckpoint& source,
                        Value config) {
  return {.trial = trial,
          .donor = donor.index,
          .checkpoint = source.id,
          .config = std::move(config),
          .seed_of = donor.generations[source.generation].seed_of.value_or(donor.index)};
}

}  // namespace waypost
