#pragma once

#include <optional>
#include <string>
#include <vector>

#include "control/facts.h"

namespace waypost {

enum class TrialStatus : std::uint8_t {
  kPending,
  kRunning,
  kSaving,  // Its worker is done and a checkpoint is still being written.
  kTerminated,
  kError,
};
inline constexpr std::size_t kTrialStatusCount = 5;
std::string_view status_name(TrialStatus status);

// One run of the trial's function.
struct Attempt {
  std::size_t session = 0;          // Which opening of the experiment started it.
  std::size_t start_iteration = 0;  // That of the checkpoint it resumed from.
  double start_seconds = 0;
};

struct TrialResult {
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
  std::optional<std::size_t> checkpoint;
};

struct TrialCheckpoint {
  std::size_t id = 0;
  std::size_t iteration = 0;
  bool scored = true;
  bool final = false;
  std::string name;  // Empty until it is committed.
  Footprint footprint;

  bool committed() const { return !name.empty(); }
};

// A trial as its facts describe it. `apply` is the only way that it changes.
struct Trial {
  std::size_t index = 0;
  std::string id;
  Value config;
  TrialStatus status = TrialStatus::kPending;
  bool tracked = false;
  std::size_t failures = 0;
  std::size_t interruptions = 0;  // Failures that were not counted, in this run.
  Value error;

  std::size_t generation = 0;
  Attempt attempt;
  // history[i] is iteration i + 1. A trial that resumes runs iterations after `iteration` again,
  // and each replaces its earlier result only when it is reported.
  std::vector<TrialResult> history;
  std::size_t iteration = 0;
  std::size_t judged_through = 0;
  std::optional<std::size_t> stop_iteration;

  std::vector<TrialCheckpoint> checkpoints;  // By rising id; the uncommitted ones are last.
  std::size_t next_checkpoint = 0;
  bool save_missing = false;  // This attempt named a checkpoint that will never be committed.
  std::vector<std::string> deleted_names;

  bool ended() const { return status == TrialStatus::kTerminated || status == TrialStatus::kError; }
  bool has_unwritten() const { return !checkpoints.empty() && !checkpoints.back().committed(); }
  const TrialCheckpoint& checkpoint(std::size_t checkpoint_id) const;
  const TrialCheckpoint* resume_point() const;
  // Whether a scheduler has yet to see the result of this iteration.
  bool is_unjudged(std::size_t at) const { return at > judged_through && !stop_iteration; }
  TrialResult result_of(const fact::Reported& report) const;

  void apply(const fact::Started& started, std::size_t session);
  void apply(const fact::Tracking& tracking);
  void apply(const fact::Reported& report);
  void apply(const fact::Saving& saving);
  void apply(const fact::Committed& committed);
  void apply(const fact::Dropped& dropped);
  void apply(const fact::Finished& finished);
  void apply(const fact::Failed& failed);
  void apply(const fact::Reopened& reopened);
  // Its controller is gone, and with it the worker and the snapshots.
  void interrupt();

 private:
  TrialCheckpoint& name_checkpoint(std::size_t checkpoint_id);
  void terminate_if_saved();
};

}  // namespace waypost
