#include "simulator/fake_world.h"
#include "state/ranking.h"
#include "state/summary.h"

namespace waypost {
namespace {

// A generation that was rebuilt from a manifest has no origin, although it had a donor. A trial
// that left no manifest has a config that was drawn again.
bool may_have_lost_lineage(const ExperimentState& state, const Trial& trial,
                           const std::map<std::size_t, Value>& first_configs) {
  const Trial* ancestor = &trial;
  std::size_t number = trial.shown_generation();
  while (const std::optional<Origin>& origin = ancestor->generations[number].origin) {
    ancestor = &state.trial(origin->trial);
    number = origin->checkpoint.generation;
  }
  return number > 0 || ancestor->generations[0].seed_of ||
         ancestor->generations[0].config != first_configs.at(ancestor->index);
}

}  // namespace

void FakeWorld::require(bool holds, std::string_view promise) {
  if (!holds) fail(ErrorKind::kRuntime, "This does not hold: {}.", promise);
}

void FakeWorld::check_step() const {
  for (const Key& key : pinned_) require(disk_.contains(key), "a pinned checkpoint stays");
  for (const Trial& trial : state().trials()) {
    for (const TrialCheckpoint& checkpoint : trial.checkpoints) {
      require(!checkpoint.committed() || disk_.contains({trial.id, checkpoint.name}),
              "a listed checkpoint is there");
    }
    // One that has finished may have lost its own to retention before it was extended.
    if (trial.status == TrialStatus::kTerminated || trial.extended_to) continue;
    const auto newest = newest_written_.find({trial.index, trial.generation()});
    if (newest != newest_written_.end()) {
      require(disk_.contains({trial.id, newest->second}), "a resume point stays");
    } else if (const std::optional<Origin>& origin = trial.origin();
               origin && (losses_ == 0 || !trial.generations.back().has_saved)) {
      require(disk_.contains({state().trial(origin->trial).id, origin->checkpoint.name}),
              "a clone's source stays");
    }
  }
  const bool any_waits = !state().pending().empty() || state().count(TrialStatus::kPaused) > 0;
  require(!any_waits || !controller_->waiting_reason().empty(), "a waiting trial shows why");
}

void FakeWorld::check_end() const {
  std::size_t listed = 0;
  for (const Trial& trial : state().trials()) {
    listed += trial.checkpoints.size() + trial.abandoned.size();
    require(trial.ended(), "every trial ends");
    if (trial.history.empty() ||
        (losses_ > 0 && may_have_lost_lineage(state(), trial, first_configs_)))
      continue;
    // Trains a model along the lineage, in one go, to see that the trial's results are those.
    const Value::List lineage = summarize_lineage(state(), trial).list();
    Model model;
    for (std::size_t i = 0; i < lineage.size(); ++i) {
      const bool is_own = i + 1 == lineage.size();
      const TrialResult& last = trial.history.back();
      while (model.step < (is_own ? last.iteration : lineage[i + 1]["iteration"].count())) {
        const double score = model.train(lineage[i]["config"]);
        if (!is_own) continue;
        const TrialResult* row = trial.result_at(last.generation, model.step);
        if (row == nullptr && losses_ > 0) continue;
        require(row != nullptr && row->iteration == model.step && row->metrics["score"] == score,
                "a history holds each iteration once, as an unbroken training gives it");
      }
    }
  }
  const Goal& goal = state().settings().goal;
  // A trial that was extended or retried may have pushed others off the front before it changed.
  if (!goal.is_plain() && losses_ == 0 && options_.command_chance == 0) {
    for (const std::size_t index : pareto_front(state(), goal)) {
      const auto newest = newest_written_.find({index, state().trial(index).generation()});
      require(newest == newest_written_.end() ||
                  disk_.contains({state().trial(index).id, newest->second}),
              "the front's checkpoints stay");
    }
  }
  require(losses_ > 0 || listed == disk_.size(), "nothing is left on disk that is not listed");
}

std::string FakeWorld::outcome() const {
  std::string lines;
  for (const Trial& trial : state().trials()) {
    lines += text("{} {} {}", trial.id, to_json(summarize_lineage(state(), trial)),
                  status_name(trial.status));
    for (const TrialResult& result : trial.history) {
      lines += text(" {}:{}", result.iteration, to_json(result.metrics["score"]));
    }
    // Which others there are depends on periodic saves, which follow the clock.
    const bool keeps_latest = !state().settings().retention.experiment_num_to_keep &&
                              !state().settings().retention.max_bytes;
    const TrialCheckpoint* latest = keeps_latest ? trial.newest_committed() : nullptr;
    lines += text(" rescaled {} latest@{}\n", trial.rescale_count,
                  latest != nullptr ? latest->iteration : 0);
  }
  return lines;
}

}  // namespace waypost
