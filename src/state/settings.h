#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/random.h"
#include "retention/retention_settings.h"
#include "schedule/scheduler.h"
#include "schedule/stop_rule.h"
#include "search/sampler.h"
#include "state/agent_settings.h"
#include "state/resources.h"

namespace waypost {

enum class TrainableKind : std::uint8_t {
  kFunction,
  kClass,    // A class saves only when the settings, a policy or a signal say so.
  kCommand,  // A separate program, from tune.command.
};

// How many ranks a trial of with_workers may have.
struct WorkerRange {
  std::size_t least = 1;
  std::size_t most = 1;
};

// When a trial saves without being asked by a policy.
struct SaveSettings {
  std::size_t frequency = 0;  // The steps between saves. Zero lets the controller choose.
  bool at_end = false;
  // Whether a trial waits until its checkpoint is committed, so that callbacks see checkpoints and
  // results in order.
  bool waits_for_writes = false;
};

// The parsed settings of an experiment. Only Settings::parse and the parse functions of its members
// read the stored keys. python/waypost/_driver/settings.py declares the same keys. An empty count
// or time sets no limit.
struct Settings {
  // Throws kInvalid for a value of the wrong type.
  static Settings parse(Value stored);

  // Returns the mode that TuneConfig, the scheduler or the searcher gives this metric.
  std::optional<Mode> mode_of(const std::string& metric) const;
  // Parses a CheckpointConfig for this search. A score with no stated order gets mode_of's.
  RetentionSettings retention_for(const Value& checkpoint_config) const;

  // Returns whether a search with no limit on its trials ends once more of them would be futile.
  bool ends_by_itself() const { return iteration_budget || searcher.stops_trials; }
  bool is_class() const { return trainable_kind == TrainableKind::kClass; }
  // Returns exactly one rank, unless the trainable is wrapped in with_workers.
  WorkerRange rank_range() const { return workers.value_or(WorkerRange()); }
  std::size_t concurrency_limit() const { return max_concurrent_trials.value_or(SIZE_MAX); }
  // Returns the random stream for one purpose. All of an experiment's randomness comes from these
  // streams.
  Random random(std::string_view purpose) const { return Random(seed).fork(purpose); }

  // The form in the journal (docs/formats.md). It also has keys that only Python reads.
  Value stored;

  Value experiment_id;
  std::string trainable;
  TrainableKind trainable_kind = TrainableKind::kFunction;
  Value code_fingerprint;
  std::uint64_t seed = 0;
  std::optional<std::uint64_t> id_seed;  // The seed of the trial ids, if that is not `seed`.
  // A repair has made these settings up, because the search's own were lost.
  bool is_stand_in = false;
  std::string id_prefix;  // Such a repair gives it, in place of the seed of the trial ids.

  Value space;
  std::optional<std::size_t> num_samples;
  SearcherSettings searcher;
  SchedulerSettings scheduler;
  std::optional<double> elastic_fairness;  // Set if the scheduler is wrapped in ElasticScheduler.
  StopRule stop_rule;
  bool has_default_max_t = false;  // The scheduler stops trials at a max_t that nobody chose.

  // TuneConfig's metric and mode, else the scheduler's, else the searcher's. It is empty if those
  // are lists, since no one trial is then the best: use `goal`.
  std::optional<Objective> objective;
  // The constraints, with the first list of objectives that any of those gives, or else
  // `objective`.
  Goal goal;
  std::map<std::string, Mode> searcher_modes;  // By metric, also for a searcher in Python.
  std::map<std::string, Mode> stopper_modes;   // By metric, for the stoppers that have a mode.
  std::vector<std::string> required_metrics;   // A report that lacks one fails its trial.

  // The resources of each rank. Empty if a function of the user's decides them for each trial.
  std::optional<Resources> resources;
  std::optional<WorkerRange> workers;  // Set for a trainable that is wrapped in with_workers.
  std::optional<std::size_t> max_concurrent_trials;

  std::optional<std::size_t> max_failures;
  bool fail_fast = false;
  bool retries_out_of_gpu_memory = false;
  std::optional<double> time_budget_s;
  std::optional<std::size_t> iteration_budget;
  double exit_deadline_s = 25;

  SaveSettings saving;
  RetentionSettings retention;
  bool has_stated_score_order = false;  // The user gave checkpoint_score_order.
  AgentSettings agent;
};

}  // namespace waypost
