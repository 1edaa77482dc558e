#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "state/facts.h"

namespace waypost {

enum class TrialStatus : std::uint8_t {
  kPending,
  kRunning,
  kSaving,  // The worker is done, but a checkpoint is still being written.
  kTerminated,
  kError,
  kPaused,
};
inline constexpr std::size_t kTrialStatusCount = 6;
std::string_view status_name(TrialStatus status);

// One run of the trial's function.
struct Attempt {
  std::size_t host = 0;  // An index for ExperimentState::host.
  std::size_t start_iteration =
      0;  // The iteration of the checkpoint that the attempt resumed from.
  double start_seconds = 0;
  std::int64_t start_timesteps = 0;
};

// One row of a trial's history.
struct TrialResult {
  std::size_t generation = 0;
  std::size_t iteration = 0;
  Value metrics;
  double time = 0;
  double seconds = 0;
  double total_seconds = 0;
  std::optional<std::int64_t> total_timesteps;
  std::optional<std::int64_t> total_episodes;
  Attempt attempt;
  std::int64_t pid = 0;
  Decision decision = Decision::kContinue;
  bool can_pause = false;
  bool by_stopper = false;  // The user's stopper made the decision.
  std::optional<std::size_t> checkpoint;
};

struct TrialCheckpoint {
  std::size_t id = 0;
  std::size_t generation = 0;
  std::size_t iteration = 0;
  bool scored = true;
  bool final = false;
  bool pinned = false;
  std::string name;  // It is empty until the checkpoint is committed.
  Footprint footprint;

  bool committed() const { return !name.empty(); }
};

// The checkpoint that a generation began from.
struct Origin {
  std::size_t trial = 0;
  TrialCheckpoint checkpoint;
  TrialResult totals;  // The generation's counters continue from these.
};

// A part of a trial's training that has one config. Cloning and restarting each begin a new one.
struct Generation {
  Value config;
  std::optional<Origin> origin;
  std::optional<std::size_t> seed_of;  // See fact::Cloned.
  bool has_saved = false;

  std::size_t start_iteration() const { return origin ? origin->checkpoint.iteration : 0; }
};

// A trial as its facts describe it.
//
// An ExperimentState owns it, and only that state changes it. A pointer to one of its results or
// checkpoints is valid until the next change. The state's thread rule applies.
struct Trial {
  std::size_t index = 0;
  std::string id;
  std::string name;
  std::string directory;  // The directory's name inside the experiment's "trials".
  std::vector<Generation> generations;
  TrialStatus status = TrialStatus::kPending;
  bool tracked = false;
  std::size_t failures = 0;
  // How many uncounted failures the trial has had since its last commit in this run.
  std::size_t interruptions = 0;
  Value error;
  Value resources;  // It is null if the trial uses the search's resources.
  std::optional<std::size_t> wanted_workers;
  bool is_sized_by_hand = false;
  std::size_t workers = 0;        // How many ranks the latest attempt had.
  Value granted;                  // The resources of each of those ranks.
  std::size_t rescale_count = 0;  // How often an attempt's allocation differed from the last one's.

  Attempt attempt;
  std::optional<std::size_t> resumed_from;  // The id of one of the trial's own checkpoints.
  // The history has a row for each iteration of each generation. A resumed trial runs the
  // iterations after `iteration` again, and each earlier row stays until its replacement is
  // reported.
  std::vector<TrialResult> history;
  std::size_t iteration = 0;
  std::size_t decided_through = 0;
  // A decision to stop or pause survives a kill. If the kill loses the decision's checkpoint, the
  // trial runs up to that iteration again.
  std::optional<std::size_t> stop_iteration;
  std::optional<std::size_t> pause_iteration;
  Value stop_reason;  // It applies only while there is a stop_iteration.
  std::optional<std::size_t> extended_to;
  bool held = false;    // The user has paused the trial.
  bool chosen = false;  // The user's own scheduler has picked the trial to run.

  std::vector<TrialCheckpoint> checkpoints;  // In order of id, so the pending ones are last.
  std::size_t next_checkpoint = 0;
  bool save_missing = false;  // This attempt named a checkpoint that will never be committed.
  std::vector<std::string> deleted_names;
  // These checkpoints are on disk but are never resumed from, because they are damaged or date from
  // before a restart.
  std::vector<TrialCheckpoint> abandoned;
  std::set<std::size_t> missing_pins;  // The missing checkpoints that are pinned if they come back.
  std::set<std::size_t>
      borrowers;  // The clones that may still need one of this trial's checkpoints.

  std::size_t generation() const { return generations.size() - 1; }
  const Value& config() const { return generations.back().config; }
  const std::optional<Origin>& origin() const { return generations.back().origin; }
  bool ended() const { return status == TrialStatus::kTerminated || status == TrialStatus::kError; }
  bool has_unwritten() const { return !checkpoints.empty() && !checkpoints.back().committed(); }
  const TrialCheckpoint* find_checkpoint(std::size_t checkpoint_id) const;
  const TrialCheckpoint& checkpoint(std::size_t checkpoint_id) const;
  // Returns the first checkpoint at or after that result in its generation, committed or not.
  const TrialCheckpoint* checkpoint_at(const ResultRef& ref) const;
  const TrialCheckpoint* newest_committed() const;
  // Returns the newest committed checkpoint of the current generation. If that is null, the trial
  // resumes from its origin.
  const TrialCheckpoint* resume_point() const;
  // Returns the current generation or, once the trial has ended, that of its last result.
  std::size_t shown_generation() const {
    return ended() && !history.empty() ? history.back().generation : generation();
  }
  std::size_t rows_through(std::size_t of_generation, std::size_t at) const;
  // Counts the history's rows, except for those that a running trial has yet to run again.
  std::size_t current_rows() const {
    return status == TrialStatus::kRunning ? rows_through(generation(), iteration) : history.size();
  }
  // Returns null if there is no such result, as at the start of a generation.
  const TrialResult* result_at(std::size_t of_generation, std::size_t at) const;
  // Returns a row that has the counters as they stood at that iteration, or last before it.
  const TrialResult& totals_at(std::size_t of_generation, std::size_t at) const;
  // Returns whether the scheduler has yet to see the result of this iteration.
  bool needs_decision(std::size_t at) const {
    return at > decided_through && !stop_iteration && !pause_iteration && !extended_to;
  }
  // Returns whether the checkpoint is new, and its id puts it in the order of training among the
  // committed ones.
  bool has_place_for(const TrialCheckpoint& found) const;
  TrialResult result_of(const fact::Reported& report) const;

  void apply(const fact::Started& started, std::size_t host);
  void apply(const fact::Tracking& tracking);
  void apply(const fact::Reported& report);
  void apply(const fact::Saving& saving);
  void apply(const fact::Found& found);
  void apply(const fact::Skipped& skipped);
  void apply(const fact::Committed& committed);
  void apply(const fact::Dropped& dropped);
  void apply(const fact::Finished& finished);
  void apply(const fact::Failed& failed);
  void apply(const fact::Reopened& reopened);
  void apply(const fact::Suspended& suspended);
  void apply(const fact::Resumed& resumed);
  void apply(const fact::Chosen& choice);
  void apply(const fact::Rescaled& rescaled);
  void apply(const fact::Held& hold);
  void apply(const fact::Stopped& stopped);
  void apply(const fact::Extended& extended);
  void apply(const fact::Pinned& pin);
  // Moves the trial on by one iteration for each duration, and adds a single row that has only the
  // counters. A summary uses it in place of results that it does not need.
  void skip_results(std::span<const double> seconds);
  void begin_generation(Value new_config, std::optional<Origin> from);
  // Records that the driver has ended, and with it the worker and the pending checkpoints.
  void interrupt();

 private:
  TrialCheckpoint& name_checkpoint(std::size_t checkpoint_id);
  void detach_from_result(const TrialCheckpoint& named);
  TrialResult* mutable_result_at(std::size_t of_generation, std::size_t at);
  TrialResult& advance_to(TrialResult result);
  void terminate_if_saved();
  void set_waiting_status();
  void update_status_if_waiting();
};

// Returns the fact that makes `trial` a clone of the donor's checkpoint.
fact::Cloned clone_fact(std::size_t trial, const Trial& donor, const TrialCheckpoint& source,
                        Value config);

}  // namespace waypost
