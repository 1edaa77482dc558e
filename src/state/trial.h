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
  kSaving,  // Its worker is done and a checkpoint is still being written.
  kTerminated,
  kError,
  kPaused,
};
inline constexpr std::size_t kTrialStatusCount = 6;
std::string_view status_name(TrialStatus status);

// One run of the trial's function.
struct Attempt {
  std::size_t host = 0;             // For ExperimentState::host.
  std::size_t start_iteration = 0;  // That of the checkpoint it resumed from.
  double start_seconds = 0;
  std::int64_t start_timesteps = 0;
};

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
  std::string name;  // Empty until it is committed.
  Footprint footprint;

  bool committed() const { return !name.empty(); }
};

// The checkpoint that a generation began from.
struct Origin {
  std::size_t trial = 0;
  TrialCheckpoint checkpoint;
  TrialResult totals;  // The counters go on from these.
};

// A stretch of a trial with one config.
struct Generation {
  Value config;
  std::optional<Origin> origin;
  bool has_saved = false;

  std::size_t start_iteration() const { return origin ? origin->checkpoint.iteration : 0; }
};

// A trial as its facts describe it. `apply` is the only way that it changes.
struct Trial {
  std::size_t index = 0;
  std::string id;
  std::string name;
  std::string directory;  // Its name, inside the experiment's "trials".
  std::vector<Generation> generations;
  TrialStatus status = TrialStatus::kPending;
  bool tracked = false;
  std::size_t failures = 0;
  // Failures that were not counted, since its last commit in this run.
  std::size_t interruptions = 0;
  Value error;
  Value resources;  // Null for those of the search.
  std::optional<std::size_t> wanted_workers;
  bool is_sized_by_hand = false;
  // What its latest attempt had, and how often that has changed.
  std::size_t workers = 0;
  Value granted;
  std::size_t rescale_count = 0;

  Attempt attempt;
  std::optional<std::size_t> resumed_from;  // One of its own checkpoints.
  // A row for each iteration of each generation. A trial that resumes runs iterations after
  // `iteration` again, and each replaces its earlier result only when it is reported.
  std::vector<TrialResult> history;
  std::size_t iteration = 0;
  std::size_t judged_through = 0;
  // Decisions stand through any kill: a trial that lost their checkpoint runs up to them again.
  std::optional<std::size_t> stop_iteration;
  std::optional<std::size_t> pause_iteration;
  std::optional<std::size_t> extended_to;
  bool held = false;
  bool chosen = false;

  std::vector<TrialCheckpoint> checkpoints;  // By rising id; the uncommitted ones are last.
  std::size_t next_checkpoint = 0;
  bool save_missing = false;  // This attempt named a checkpoint that will never be committed.
  std::vector<std::string> deleted_names;
  // On disk and never resumed from: damaged, or from before a restart.
  std::vector<TrialCheckpoint> abandoned;
  std::set<std::size_t> borrowers;  // Trials that may still need a checkpoint of this one.

  std::size_t generation() const { return generations.size() - 1; }
  const Value& config() const { return generations.back().config; }
  const std::optional<Origin>& origin() const { return generations.back().origin; }
  bool ended() const { return status == TrialStatus::kTerminated || status == TrialStatus::kError; }
  bool has_unwritten() const { return !checkpoints.empty() && !checkpoints.back().committed(); }
  const TrialCheckpoint* find_checkpoint(std::size_t checkpoint_id) const;
  const TrialCheckpoint& checkpoint(std::size_t checkpoint_id) const;
  // The first at or after that moment, committed or not.
  const TrialCheckpoint* checkpoint_at(const ResultRef& ref) const;
  const TrialCheckpoint* newest_committed() const;
  // The same, if it is of this generation. Otherwise the trial resumes from its origin.
  const TrialCheckpoint* resume_point() const;
  // That of its last result once it has ended, and otherwise the present one.
  std::size_t shown_generation() const {
    return ended() && !history.empty() ? history.back().generation : generation();
  }
  // The rows of the history, less those that a running trial has yet to run again.
  std::size_t current_rows() const {
    return status == TrialStatus::kRunning ? rows_through(generation(), iteration) : history.size();
  }
  // Null at a generation's start.
  const TrialResult* result_at(std::size_t of_generation, std::size_t at) const;
  // The counters at that point.
  const TrialResult& totals_at(std::size_t of_generation, std::size_t at) const;
  // Whether a scheduler has yet to see the result of this iteration.
  bool is_unjudged(std::size_t at) const {
    return at > judged_through && !stop_iteration && !pause_iteration && !extended_to;
  }
  TrialResult result_of(const fact::Reported& report) const;

  void apply(const fact::Started& started, std::size_t host);
  void apply(const fact::Tracking& tracking);
  void apply(const fact::Reported& report);
  void apply(const fact::Saving& saving);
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
  // For a reader that skims: one row stands for plain results that took these times.
  void pass_over(std::span<const double> seconds);
  void begin_generation(Value new_config, std::optional<Origin> from);
  // Its controller is gone, and with it the worker and the snapshots.
  void interrupt();

 private:
  TrialCheckpoint& name_checkpoint(std::size_t checkpoint_id);
  void unname(const TrialCheckpoint& named);
  TrialResult* own_result(std::size_t of_generation, std::size_t at);
  std::size_t rows_through(std::size_t of_generation, std::size_t at) const;
  TrialResult& advance_to(TrialResult result);
  void terminate_if_saved();
  void wait();
  void wait_on() {
    if (status == TrialStatus::kPending || status == TrialStatus::kPaused) wait();
  }
};

}  // namespace waypost
