#include "control/settings_warnings.h"

#include "numeric/metric_names.h"

namespace waypost {
namespace {

using Warnings = std::vector<Warning>;

// The search's own word on a metric comes before what its name suggests.
std::optional<Mode> likely_mode(const Settings& settings, const std::string& metric) {
  const std::optional<Mode> stated = settings.mode_of(metric);
  return stated ? stated : usual_mode(metric);
}

std::string_view end_of(Mode mode) { return mode == Mode::kMax ? "highest" : "lowest"; }

void check_search_mode(const Settings& settings, Warnings& warnings) {
  for (const auto& [metric, mode] : settings.goal.objectives) {
    if (usual_mode(metric) != opposite(mode)) continue;
    warnings.push_back(
        {"direction", "mode",
         text("The trial with the {} '{}' counts as the best. If the {} should, set "
              "the mode to '{}' in a new search.",
              end_of(mode), metric, end_of(opposite(mode)), mode_name(opposite(mode)))});
  }
}

void check_checkpoint_order(const Settings& settings, Warnings& warnings) {
  const std::optional<Objective>& score = settings.retention.objective;
  if (score && !settings.has_stated_score_order &&
      likely_mode(settings, score->metric) == opposite(score->mode)) {
    warnings.push_back(
        {"direction", "checkpoint_score_order",
         text("The checkpoints with the {} '{}' count as the best. If the {} should, pass "
              "checkpoint_score_order='{}' to CheckpointConfig.",
              end_of(score->mode), score->metric, end_of(opposite(score->mode)),
              mode_name(opposite(score->mode)))});
  }
  if (score || !settings.has_stated_score_order) return;
  const Mode order = parse_mode(settings.stored.at("checkpoints").at("score_order").string());
  if (settings.objective && settings.objective->mode == order) return;
  warnings.push_back({"ignored", "checkpoint_score_order",
                      "checkpoint_score_order has no effect by itself. Name the metric that it "
                      "orders with checkpoint_score_attribute."});
}

void check_stop_rule(const Settings& settings, Warnings& warnings) {
  for (const StopRule::Threshold& each : settings.stop_rule.thresholds()) {
    // A counter only rises, so its threshold is a limit even in a search for the fastest trial.
    const bool is_counter = each.metric == "training_iteration" || each.metric == "time_total_s" ||
                            each.metric == "timesteps_total";
    if (each.has_direction() || is_counter || likely_mode(settings, each.metric) != Mode::kMin) {
      continue;
    }
    warnings.push_back(
        {"direction", "stop",
         text(
             "stop={{'{0}': {1}}} stops a trial as soon as '{0}' is {1} or more, although lower is "
             "better. To stop once it has fallen that far, write stop={{'{0}': {{'below': {1}}}}}. "
             "To keep this meaning, write 'above' in place of 'below'.",
             each.metric, each.value)});
  }
}

void check_default_max_t(const Settings& settings, Warnings& warnings) {
  if (!settings.has_default_max_t) return;
  const Value& scheduler = settings.scheduler.description;
  const std::optional<double> max_t = scheduler["max_t"].as_number();
  for (const StopRule::Threshold& each : settings.stop_rule.thresholds()) {
    if (!max_t || scheduler["time_attr"] != Value(each.metric) || each.value <= *max_t) continue;
    warnings.push_back(
        {"limit", "max_t",
         text("stop= lets '{0}' reach {1}, and the scheduler ends each trial at {2}, "
              "its default max_t. Give the scheduler max_t={1} in a new search.",
              each.metric, each.value, *max_t)});
  }
}

void check_scheduler_mode(const Settings& settings, Warnings& warnings) {
  const SchedulerSettings& scheduler = settings.scheduler;
  if (!scheduler.metric.is_string() || !scheduler.mode.is_string() || !settings.objective) return;
  const std::string& metric = scheduler.metric.string();
  const Mode mode = parse_mode(scheduler.mode.string());
  const bool is_borrowed = scheduler.description["mode"].is_null();
  const bool is_doubtful = is_borrowed || metric == settings.objective->metric;
  if (!is_doubtful || likely_mode(settings, metric) != opposite(mode)) return;
  warnings.push_back(
      {"direction", "scheduler",
       text("The scheduler favours the trials with the {} '{}', {}. If it should favour the {}, "
            "give it mode='{}'.",
            end_of(mode), metric,
            is_borrowed ? "because it takes TuneConfig's mode" : "and TuneConfig says the opposite",
            end_of(opposite(mode)), mode_name(opposite(mode)))});
}

void check_stopper_modes(const Settings& settings, Warnings& warnings) {
  for (const auto& [metric, mode] : settings.stopper_modes) {
    if (likely_mode(settings, metric) != opposite(mode)) continue;
    warnings.push_back(
        {"direction", "stopper",
         text("A stopper takes the {} '{}' for the best. If the {} is, give the stopper mode='{}'.",
              end_of(mode), metric, end_of(opposite(mode)), mode_name(opposite(mode)))});
  }
}

void check_constraints(const Settings& settings, const SchedulerTraits& scheduler,
                       Warnings& warnings) {
  if (settings.goal.constraints.empty() || !scheduler.time_attr || scheduler.knows_constraints)
    return;
  warnings.push_back({"ignored", "constraints",
                      "The scheduler ranks trials by its metric alone, so it may favour those that "
                      "break a constraint. ASHAScheduler without promote heeds them, as does "
                      "AutoSearch with no scheduler."});
}

}  // namespace

std::vector<Warning> settings_warnings(const Settings& settings, const SchedulerTraits& scheduler) {
  Warnings warnings;
  check_search_mode(settings, warnings);
  check_checkpoint_order(settings, warnings);
  check_stop_rule(settings, warnings);
  check_default_max_t(settings, warnings);
  check_scheduler_mode(settings, warnings);
  check_stopper_modes(settings, warnings);
  check_constraints(settings, scheduler, warnings);
  return warnings;
}

}  // namespace waypost
