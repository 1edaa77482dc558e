#include "control/command_handler.h"

#include <algorithm>

#include "base/json.h"
#include "base/member_index.h"
#include "control/collection.h"
#include "control/trial_source.h"
#include "state/stop_reason.h"

namespace waypost {
namespace {

bool is_unfinished(const Trial& trial) {
  return !trial.ended() && trial.status != TrialStatus::kSaving;
}

bool is_paused(const Trial& trial) { return trial.held || trial.status == TrialStatus::kPaused; }

std::size_t last_iteration(const Trial& trial) {
  return std::max(trial.iteration, trial.decided_through);
}

Value merged(const Value& base, const Value& changes) {
  const auto is_dict = [](const Value& value) { return value.is_map() && value.tag().empty(); };
  if (!is_dict(base) || !is_dict(changes)) return changes;
  const MemberIndex known(base);
  const MemberIndex changed(changes);
  Value::Map members;
  for (const auto& [key, member] : base.map()) {
    const Value* change = changed.find(key);
    members.emplace_back(key, change != nullptr ? merged(member, *change) : member);
  }
  for (const auto& [key, change] : changes.map()) {
    if (known.find(key) == nullptr) members.emplace_back(key, change);
  }
  return members;
}

class CommandHandler {
 public:
  CommandHandler(Ledger& ledger, RetentionEnforcer& retention, const Value& command)
      : ledger_(ledger), state_(ledger.state()), retention_(retention), command_(command) {}

  Value pause() {
    const auto trials = select_trials(is_unfinished, "has ended, so it cannot be paused");
    for (const Trial* trial : trials) ledger_.record(fact::Held{trial->index});
    if (is_for_all()) ledger_.record(fact::Amended{.admitting = false});
    return ids_of(trials);
  }

  Value resume() {
    const auto trials = is_for_all()
                            ? select_trials([](const Trial& trial) { return trial.held; }, {})
                            : select_trials(is_unfinished, "has ended. Use retry or extend for it");
    for (const Trial* trial : trials) {
      if (is_paused(*trial)) ledger_.record(fact::Resumed{trial->index});
    }
    if (is_for_all()) ledger_.record(fact::Amended{.admitting = true});
    return ids_of(trials);
  }

  Value stop() {
    auto trials = select_trials([](const Trial& /*any*/) { return true; }, {});
    std::erase_if(trials, [](const Trial* trial) { return !is_unfinished(*trial); });
    for (const Trial* trial : trials) {
      ledger_.record(fact::Stopped{trial->index, stop_reason(StopCause::kUser)});
      retention_.apply(*trial);
    }
    if (is_for_all()) ledger_.record(fact::Amended{.admitting = false});
    return ids_of(trials);
  }

  Value retry(const ResourcePool* pool) {
    const auto trials =
        select_trials([](const Trial& trial) { return trial.status == TrialStatus::kError; },
                      "has not failed. Use extend or clone to train it further");
    const bool from_scratch = command_["from_scratch"].is_true();
    for (const Trial* trial : trials) {
      if (from_scratch) require_written(*trial);
    }
    const Value& resources = command_["resources"];
    if (!resources.is_null()) {
      const Resources demand = Resources::demand(resources);
      if (pool != nullptr) pool->require_capacity({demand, state_.settings().rank_range().least});
    }
    for (const Trial* trial : trials) {
      ledger_.record(fact::Reopened{trial->index, from_scratch, resources});
      retention_.update_index(*trial);
    }
    return ids_of(trials);
  }

  Value rescale(const ResourcePool* pool) {
    const Trial& trial = trial_of(command_.at("trial").string());
    if (!is_unfinished(trial)) refuse("Trial {} has ended, so it cannot be rescaled.", trial.id);
    const std::optional<std::size_t> workers = command_["workers"].optional_count();
    if (workers == 0U) {
      ledger_.record(fact::Held{trial.index});
      return {};
    }
    if (workers) check_size(trial, *workers, pool);
    ledger_.record(
        fact::Rescaled{.trial = trial.index, .workers = workers, .by_hand = workers.has_value()});
    if (trial.held) ledger_.record(fact::Resumed{trial.index});
    return {};
  }

  Value clone() {
    const Trial& named = trial_of(command_.at("trial").string());
    const auto [owner, latest] = state_.latest_state(named, named.shown_generation());
    const bool takes_latest = command_["checkpoint"].is_null() && latest != nullptr;
    const Trial& donor = takes_latest ? *owner : named;
    const TrialCheckpoint source = takes_latest ? *latest : checkpoint_of(named);
    const std::optional<std::size_t> until = command_["iterations"].optional_count();
    if (until && *until <= source.iteration) {
      refuse("The checkpoint is at iteration {} already. Give more iterations.", source.iteration);
    }
    const std::size_t index = state_.trials().size();
    const Value& config =
        named.generations[takes_latest ? named.shown_generation() : source.generation].config;
    const Value& changes = command_["config"];
    Value changed = changes.is_null() ? config : merged(config, changes);
    check_config_size(changed, "The clone's config");
    ledger_.record(clone_fact(index, donor, source, std::move(changed)));
    if (until) ledger_.record(fact::Extended{index, *until});
    retention_.update_index(donor);
    return state_.trial(index).id;
  }

  Value extend() {
    const std::optional<std::size_t> samples = command_["num_samples"].optional_count();
    const std::optional<std::size_t> wanted = samples_wanted(state_);
    if (samples && wanted && *samples < *wanted) {
      refuse("num_samples is {} already. It is the new total, so give a larger one.", *wanted);
    }
    const Value& space = command_["space"];
    if (!space.is_null()) check_wider_space(ledger_, space, samples.value_or(wanted.value_or(1)));
    const std::optional<std::size_t> until = command_["iterations"].optional_count();
    std::vector<const Trial*> trials;
    if (until) {
      trials = select_trials(
          [&](const Trial& trial) {
            const bool is_fit = trial.status != TrialStatus::kError && !has_lost_its_state(trial);
            return last_iteration(trial) < *until && (!is_for_all() || is_fit);
          },
          text("has run {} iterations already. They are the new total, so give more", *until));
    }
    for (const Trial* trial : trials) {
      if (!has_lost_its_state(*trial)) continue;
      refuse("Trial {} has no checkpoint to go on from: it saved none, or retention deleted them.",
             trial->id);
    }
    if (samples || !space.is_null()) ledger_.record(fact::Amended{samples, space, true});
    for (const Trial* trial : trials) {
      ledger_.record(fact::Extended{trial->index, *until});
      if (trial->origin()) retention_.update_index(state_.trial(trial->origin()->trial));
      retention_.update_index(*trial);
    }
    return ids_of(trials);
  }

  Value pin() {
    const Trial& trial = trial_of(command_.at("trial").string());
    const TrialCheckpoint checkpoint = checkpoint_of(trial);
    ledger_.record(fact::Pinned{.trial = trial.index, .checkpoint = checkpoint.id, .pinned = true});
    retention_.update_index(trial);
    return checkpoint.name;
  }

  Value unpin() {
    const Trial& trial = trial_of(command_.at("trial").string());
    // A pinned checkpoint may have been abandoned since, by a restart or because it is damaged.
    const TrialCheckpoint checkpoint = checkpoint_of(trial, trial.abandoned);
    ledger_.record(
        fact::Pinned{.trial = trial.index, .checkpoint = checkpoint.id, .pinned = false});
    retention_.apply(trial);
    return checkpoint.name;
  }

  Value collect() {
    const std::vector<Disposal> plan = plan_collection(ledger_, command_["checkpoints"]);
    std::set<const Trial*> changed;
    for (const Disposal& each : plan) {
      if (!each.deleted) continue;
      delete_checkpoint(ledger_, *each.trial, each.checkpoint);
      changed.insert(each.trial);
    }
    for (const Trial* trial : changed) retention_.update_index(*trial);
    return describe_disposals(plan);
  }

 private:
  void check_size(const Trial& trial, std::size_t workers, const ResourcePool* pool) const {
    const WorkerRange range = state_.settings().rank_range();
    if (workers < range.least || workers > range.most) {
      refuse("Trial {} runs on {} to {} workers, not {}. Widen the range of tune.with_workers.",
             trial.id, range.least, range.most, workers);
    }
    const std::optional<Resources>& of_search = state_.settings().resources;
    const Value usual = of_search ? of_search->to_value() : Value();
    const Value& known = trial.granted.is_null() || !usual.is_null() ? usual : trial.granted;
    const Value& each = trial.resources.is_null() ? known : trial.resources;
    if (pool == nullptr || each.is_null()) return;
    if (const auto error =
            error_of([&] { pool->require_capacity({Resources::demand(each), workers}); })) {
      refuse("Trial {} stays as it is. {}", trial.id, error->what());
    }
  }

  bool has_lost_its_state(const Trial& trial) const {
    return trial.status == TrialStatus::kTerminated &&
           state_.latest_state(trial, trial.generation()).second == nullptr;
  }

  bool is_for_all() const { return command_["trials"].is_null(); }

  const Trial& trial_of(const std::string& id) const {
    const auto index = static_cast<std::size_t>(parse_integer(split(id, '_').back()).value_or(-1));
    if (index < state_.trials().size() && id == state_.trial(index).id) return state_.trial(index);
    for (const Trial& trial : state_.trials()) {
      if (id == trial.name || id == trial.directory) return trial;
    }
    refuse("There is no trial {}. See the experiment's trials for their ids.", preview(id));
  }

  // Returns the trials that the command names, and refuses it if one is not eligible. If it names
  // none, returns all the eligible trials.
  std::vector<const Trial*> select_trials(const std::function<bool(const Trial&)>& is_eligible,
                                          std::string_view otherwise) const {
    std::vector<const Trial*> trials;
    if (is_for_all()) {
      for (const Trial& trial : state_.trials()) {
        if (is_eligible(trial)) trials.push_back(&trial);
      }
      return trials;
    }
    std::set<std::size_t> seen;
    for (const std::string& id : command_["trials"].strings()) {
      const Trial& trial = trial_of(id);
      if (!is_eligible(trial)) refuse("Trial {} {}.", trial.id, otherwise);
      if (seen.insert(trial.index).second) trials.push_back(&trial);
    }
    return trials;
  }

  // Returns the checkpoint that the command names, among the trial's and `others`, or else the
  // newest.
  TrialCheckpoint checkpoint_of(const Trial& trial,
                                const std::vector<TrialCheckpoint>& others = {}) const {
    if (command_["checkpoint"].is_null()) {
      if (const TrialCheckpoint* newest = trial.newest_committed()) return *newest;
      refuse("Trial {} has no checkpoint on disk. If it is running, pause it first.", trial.id);
    }
    const std::string& name = command_["checkpoint"].string();
    for (const auto* list : {&trial.checkpoints, &others}) {
      const auto found = std::ranges::find(*list, name, &TrialCheckpoint::name);
      if (found != list->end() && found->committed()) return *found;
    }
    refuse("Trial {} has no checkpoint {}. Retention may have deleted it.", trial.id,
           preview(name));
  }

  static void require_written(const Trial& trial) {
    if (trial.has_unwritten()) refuse("Trial {} is still saving. Try again in a moment.", trial.id);
  }

  static Value ids_of(const std::vector<const Trial*>& trials) {
    Value::List ids;
    for (const Trial* trial : trials) ids.emplace_back(trial->id);
    return ids;
  }

  Ledger& ledger_;
  const ExperimentState& state_;
  RetentionEnforcer& retention_;
  const Value& command_;
};

}  // namespace

Value apply_command(Ledger& ledger, RetentionEnforcer& retention, const ResourcePool* pool,
                    const Value& command) {
  CommandHandler handler(ledger, retention, command);
  const std::string& verb = command.at("verb").string();
  if (verb == "pause") return handler.pause();
  if (verb == "resume") return handler.resume();
  if (verb == "stop") return handler.stop();
  if (verb == "retry") return handler.retry(pool);
  if (verb == "rescale") return handler.rescale(pool);
  if (verb == "clone") return handler.clone();
  if (verb == "extend") return handler.extend();
  if (verb == "pin") return handler.pin();
  if (verb == "unpin") return handler.unpin();
  if (verb == "gc") return handler.collect();
  refuse("The release that runs this search has no command {}.", preview(verb));
}

Value journaled_answer(const Value& command, const Value& answer) {
  if (command["verb"] != "gc") return answer;
  // The kept checkpoints would make every `gc` add as much to the journal as the experiment is
  // large.
  Value::List deleted;
  std::ranges::copy_if(answer.list(), std::back_inserter(deleted),
                       [](const Value& row) { return row["deleted"].is_true(); });
  return deleted;
}

}  // namespace waypost
