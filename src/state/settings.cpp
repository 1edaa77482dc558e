#include "state/settings.h"

#include <algorithm>

#include "base/fail.h"

namespace waypost {
namespace {

// Both -1 and null mean that there is no limit.
std::optional<std::size_t> optional_limit(const Value& value) {
  return value == Value(-1) ? std::nullopt : value.optional_count();
}

// Returns the value of `key` in the first of the maps that has one, or null.
Value first_given(std::string_view key, std::initializer_list<const Value*> maps) {
  for (const Value* map : maps) {
    if (!(*map)[key].is_null()) return (*map)[key];
  }
  return {};
}

// The metric and the mode may come from different maps.
Goal first_goal(const Value& stored, std::initializer_list<const Value*> maps) {
  return Goal::parse(first_given("metric", maps), first_given("mode", maps), stored["constraints"]);
}

// Only a searcher in Python has objectives that its description lacks.
std::vector<Objective> parse_searcher_objectives(const Value& stored) {
  std::vector<Objective> objectives;
  if (const Value& pairs = stored["searcher_modes"]; !pairs.is_null()) {
    for (const Value& pair : pairs.list()) {
      objectives.push_back({item_at(pair, 0).string(), parse_mode(item_at(pair, 1).string())});
    }
  }
  return objectives;
}

std::vector<std::string> parse_required_metrics(const Value& stored) {
  std::vector<std::string> names;
  if (stored["lenient_metrics"].is_true()) return names;
  const Value& scheduler = stored["scheduler"];
  if (scheduler["require_attrs"].is_true()) names.push_back(scheduler.at("time_attr").string());
  for (const Value* map : {&stored, &scheduler, &stored["searcher"]}) {
    const Value& metric = (*map)["metric"];
    if (metric.is_string()) names.push_back(metric.string());
    if (metric.is_list()) std::ranges::copy(metric.strings(), std::back_inserter(names));
  }
  if (const Value& metrics = stored["searcher_metrics"]; !metrics.is_null()) {
    for (const Value& metric : metrics.list()) names.push_back(metric.string());
  }
  return names;
}

std::map<std::string, Mode> parse_modes(const Value& by_metric) {
  std::map<std::string, Mode> modes;
  if (by_metric.is_null()) return modes;
  for (const Value& pair : by_metric.list()) {
    modes.emplace(item_at(pair, 0).string(), parse_mode(item_at(pair, 1).string()));
  }
  return modes;
}

TrainableKind parse_trainable_kind(const Value& stored) {
  if (stored["class"].is_true()) return TrainableKind::kClass;
  return stored["command"].is_true() ? TrainableKind::kCommand : TrainableKind::kFunction;
}

WorkerRange parse_worker_range(const Value& stored) {
  const WorkerRange range{.least = stored.at("min").count(), .most = stored.at("max").count()};
  if (range.least == 0 || range.least > range.most) {
    refuse("A trial cannot have from {} to {} workers.", range.least, range.most);
  }
  return range;
}

}  // namespace

Settings Settings::parse(Value stored) {
  const Value& scheduler = stored.at("scheduler");
  const Value& searcher = stored["searcher"];
  const Value& checkpoints = stored["checkpoints"];
  Settings settings{
      .experiment_id = stored["id"],
      .trainable = stored.at("trainable").string(),
      .trainable_kind = parse_trainable_kind(stored),
      .code_fingerprint = stored["code"],
      .seed = static_cast<std::uint64_t>(stored["seed"].is_null() ? 0 : stored["seed"].integer()),
      .id_seed = stored["id_seed"].optional_count(),
      .is_stand_in = stored["stand_in"].is_true(),
      .id_prefix = stored["id_prefix"].is_null() ? "" : stored["id_prefix"].string(),
      .space = stored.at("space"),
      .num_samples = optional_limit(stored.at("num_samples")),
      .searcher = SearcherSettings::parse(searcher, stored["warm_start"]),
      .scheduler = {.description = scheduler,
                    .metric = first_given("metric", {&scheduler, &stored}),
                    .mode = first_given("mode", {&scheduler, &stored}),
                    .constraints = stored["constraints"]},
      .elastic_fairness = scheduler["elastic"]["fairness"].as_number(),
      .stop_rule = StopRule(stored["stop"]),
      .has_default_max_t = !stored["default_max_t"].is_null(),
      .goal = first_goal(stored, {&stored, &scheduler, &searcher}),
      .searcher_modes = parse_modes(stored["searcher_modes"]),
      .stopper_modes = parse_modes(stored["stopper_modes"]),
      .required_metrics = parse_required_metrics(stored),
      .max_concurrent_trials = optional_limit(stored["max_concurrent_trials"]),
      .max_failures = optional_limit(stored.at("max_failures")),
      .fail_fast = stored["fail_fast"].is_true(),
      .retries_out_of_gpu_memory = stored["retry_out_of_gpu_memory"].is_true(),
      .time_budget_s = stored["time_budget_s"].as_number(),
      .iteration_budget = stored["iteration_budget"].optional_count(),
      .saving = {.frequency = checkpoints["frequency"].optional_count().value_or(0),
                 .at_end = checkpoints["at_end"].is_true(),
                 .waits_for_writes = stored["wait_for_writes"].is_true()},
      .has_stated_score_order = checkpoints["score_order_stated"].is_true(),
      .agent = AgentSettings::parse(stored)};
  settings.searcher.goal = first_goal(stored, {&searcher, &stored, &scheduler});
  std::vector<Objective> own = parse_searcher_objectives(stored);
  Goal& goal = settings.goal;
  if (goal.objectives.empty() && !goal.constraints.empty()) goal.objectives = own;
  if (goal.objectives.size() == 1) settings.objective = goal.objectives.front();
  if (own.size() > 1 && !goal.has_several_objectives()) goal.objectives = std::move(own);
  settings.searcher.stops_trials = scheduler["kind"] == "auto";
  if (const Value& amounts = stored["resources"]; !amounts.is_null()) {
    settings.resources = Resources::demand(amounts);
  }
  if (const Value& range = stored["workers"]; !range.is_null()) {
    settings.workers = parse_worker_range(range);
  }
  if (settings.elastic_fairness && (!settings.workers || !settings.resources)) {
    refuse(
        "ElasticScheduler needs trials of with_workers(function, (least, most)), whose ranks "
        "all ask for the same resources.");
  }
  settings.exit_deadline_s =
      stored["exit_deadline_s"].as_number().value_or(settings.exit_deadline_s);
  settings.retention = settings.retention_for(checkpoints);
  if (const std::optional<Objective>& score = settings.retention.objective) {
    // Readers in Python get the order that applies.
    Value resolved = checkpoints;
    resolved.set("score_order", mode_name(score->mode));
    stored.set("checkpoints", std::move(resolved));
  }
  settings.stored = std::move(stored);
  return settings;
}

std::optional<Mode> Settings::mode_of(const std::string& metric) const {
  if (objective && objective->metric == metric) return objective->mode;
  const auto listed = std::ranges::find(goal.objectives, metric, &Objective::metric);
  if (listed != goal.objectives.end()) return listed->mode;
  if (scheduler.metric == Value(metric) && scheduler.description["mode"].is_string()) {
    return parse_mode(scheduler.mode.string());
  }
  const auto found = searcher_modes.find(metric);
  return found != searcher_modes.end() ? std::optional(found->second) : std::nullopt;
}

RetentionSettings Settings::retention_for(const Value& checkpoint_config) const {
  RetentionSettings parsed = RetentionSettings::parse(checkpoint_config);
  // Release 0.1 did not store whether the order was stated, so its searches keep theirs.
  if (parsed.objective && checkpoint_config["score_order_stated"] == Value(false)) {
    parsed.objective->mode = mode_of(parsed.objective->metric).value_or(parsed.objective->mode);
  }
  return parsed;
}

}  // namespace waypost
