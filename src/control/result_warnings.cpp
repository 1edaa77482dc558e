#include "control/result_warnings.h"

#include <algorithm>

#include "state/stop_reason.h"

namespace waypost {
namespace {

// One short trial may have given up by itself, so it takes several to show what all are like.
constexpr std::size_t kShortTrials = 3;
constexpr std::size_t kTrialsCompared = 16;

std::string_view reporting_advice(const Settings& settings, const Trial& trial) {
  if (settings.trainable_kind == TrainableKind::kCommand)
    return " Print it on a line with the objectives.";
  return trial.stop_iteration
             ? " Put it in a report of the loop: one after max_t or stop= comes too late."
             : " Put it in at least one report.";
}

// Whether more reports of the trial may come.
enum class Reports : std::uint8_t { kMayFollow, kAreOver };

// A constraint's metric may come in a later report, so until then only a likely typo is named.
void warn_of_unreported_constraints(Ledger& ledger, const Trial& trial, const ResultView& result,
                                    Reports reports) {
  for (const Constraint& each : ledger.settings().goal.constraints) {
    if (result.latest_number(each.metric)) continue;
    std::vector<std::string> others = leaf_paths(result.metrics());
    for (const std::string& known : ledger.settings().goal.metrics()) std::erase(others, known);
    const std::string hint = did_you_mean(each.metric, others);
    if (hint.empty() && reports == Reports::kMayFollow) continue;
    ledger.warn({"unreported", each.metric,
                 text("A constraint names '{}', for which trial {} has reported no number. Without "
                      "one, a trial cannot be the best.{}",
                      each.metric, trial.id,
                      hint.empty() ? reporting_advice(ledger.settings(), trial) : hint)});
  }
}

void warn_of_unreported_keys(Ledger& ledger, const Trial& trial, const ResultView& result) {
  for (const std::string& key : ledger.settings().stop_rule.keys_absent_from(result)) {
    const bool is_under_number = result.number(key.substr(0, key.rfind('/'))).has_value();
    ledger.warn({"unreported", key,
                 text("stop= names '{}', which trial {} did not report.{}", key, trial.id,
                      is_under_number ? " A threshold's direction is 'below' or 'above'."
                                      : did_you_mean(key, leaf_paths(result.metrics())))});
  }
  if (const auto& cost = ledger.settings().searcher.cost; cost && !result.number(*cost)) {
    ledger.warn({"unreported", *cost,
                 text("The searcher's cost is '{}', which trial {} did not report.{}", *cost,
                      trial.id, did_you_mean(*cost, leaf_paths(result.metrics())))});
  }
  const std::optional<std::string>& time_attr = ledger.scheduler().traits().time_attr;
  if (time_attr && !result.number(*time_attr)) {
    ledger.warn(
        {"unreported", *time_attr,
         text("The {}'s time_attr is '{}', which trial {} did not report.{}",
              ledger.settings().searcher.stops_trials ? "searcher" : "scheduler", *time_attr,
              trial.id, did_you_mean(*time_attr, leaf_paths(result.metrics())))});
  }
}

// Warns if the search's first trials have all ended before the scheduler could stop any.
void warn_of_short_trials(Ledger& ledger, const Trial& trial, const std::string& time_attr) {
  if (trial.index >= kTrialsCompared) return;
  const Settings& settings = ledger.settings();
  const std::optional<double> grace = settings.scheduler.description["grace_period"].as_number();
  const std::optional<double> max_t = ledger.scheduler().traits().max_t;
  std::size_t finished = 0;
  bool are_single = true;
  bool has_full_trial = false;  // The others may be short only because the scheduler stopped them.
  double latest = 0;
  for (const Trial& each : ledger.state().trials()) {
    if (each.index >= kTrialsCompared) break;
    if (each.history.empty()) continue;
    const ResultView last(each, each.history.back());
    const std::optional<double> time = last.number(time_attr);
    if (!time || settings.stop_rule.stops(last)) return;
    const bool is_done =
        each.status == TrialStatus::kSaving || each.status == TrialStatus::kTerminated;
    if (!is_done) {
      if (*time >= grace.value_or(0)) return;
      continue;
    }
    are_single = are_single && each.history.size() == 1;
    has_full_trial = has_full_trial || !each.stop_iteration || (max_t && *time >= *max_t);
    latest = std::max(latest, *time);
    if (each.index < kShortTrials) ++finished;
  }
  if (finished < kShortTrials || !has_full_trial) return;
  if (are_single && !(max_t && latest >= *max_t && time_attr == "training_iteration")) {
    ledger.warn({"ignored", "scheduler",
                 "The first trials each reported only once, so the scheduler cannot stop any "
                 "early. Report after each epoch, or remove the scheduler."});
  } else if (!are_single && grace && latest <= *grace) {
    ledger.warn(
        {"ignored", "grace_period",
         text("The first trials ended by {}={:g}, and the scheduler stops none before {:g}, "
              "so it had no effect. Lower grace_period or change time_attr, in a new search.",
              time_attr, latest, *grace)});
  }
}

}  // namespace

std::string_view saving_advice(const Settings& settings) {
  if (settings.trainable_kind == TrainableKind::kCommand) {
    return "Have the program send a report with \"checkpoint\": true on descriptor 3.";
  }
  return settings.is_class() ? "Give its class save_checkpoint and load_checkpoint."
                             : "Call tune.track(...), or pass checkpoint= to tune.report.";
}

void warn_of_result(Ledger& ledger, const Trial& trial, const ResultView& result,
                    Decision decision) {
  warn_of_unreported_keys(ledger, trial, result);
  if (trial.history.empty())
    warn_of_unreported_constraints(ledger, trial, result, Reports::kMayFollow);
  const SchedulerTraits& scheduler = ledger.scheduler().traits();
  if (!scheduler.time_attr) return;
  const std::optional<double> time = result.number(*scheduler.time_attr);
  const bool saves = trial.tracked || trial.next_checkpoint > 0 || trial.origin();
  if (scheduler.first_ranking && time > scheduler.first_ranking && !saves && !result.can_pause()) {
    ledger.warn({"unsaved", "",
                 text("Trial {} has saved nothing in its first perturbation_interval, and until it "
                      "does the scheduler can neither rank nor clone it. {}",
                      trial.id, saving_advice(ledger.settings()))});
  }
  // A limit on iterations is checked sooner, by the worker, which knows how long its loop is.
  if (ledger.settings().has_default_max_t && *scheduler.time_attr != "training_iteration" &&
      decision == Decision::kStop && time >= scheduler.max_t) {
    ledger.warn(
        {"limit", "max_t",
         text("The scheduler has ended trial {} because '{}' reached {}, its default max_t. "
              "Give the scheduler the max_t at which a trial is fully trained.",
              trial.id, *scheduler.time_attr, scheduler.max_t.value_or(0))});
  }
}

void warn_of_counted_done(Ledger& ledger, const Trial& trial, const ResultView& result) {
  const double done = result.number("done").value_or(0);
  if (done == 0 || done == 1) return;
  ledger.warn({"ignored", "done",
               text("Trial {} reported done={:g}, which is read as True and ends the trial. To "
                    "report an amount, give it another name.",
                    trial.id, done)});
}

void warn_of_finished_trial(Ledger& ledger, const Trial& trial) {
  const Settings& settings = ledger.settings();
  if (trial.origin()) return;
  if (trial.history.empty()) {
    const bool expects_results = settings.objective || !settings.required_metrics.empty() ||
                                 !settings.stored["mode"].is_null();
    if (!expects_results || trial.stop_iteration) return;
    ledger.warn({"silent", "",
                 text("Trial {} ended without reporting anything, so it cannot be the best. Call "
                      "tune.report({{'{}': ...}}) or return that dict. A framework reports only if "
                      "it is given Waypost's callback.",
                      trial.id,
                      settings.goal.objectives.empty() ? "name"
                                                       : settings.goal.objectives.front().metric)});
    return;
  }
  if (!was_stopped_early(ledger.state(), trial)) {
    warn_of_unreported_constraints(ledger, trial, ResultView(trial, trial.history.back()),
                                   Reports::kAreOver);
  }
  const SchedulerTraits& scheduler = ledger.scheduler().traits();
  if (!scheduler.time_attr || settings.searcher.stops_trials) return;
  if (!scheduler.first_ranking) {
    warn_of_short_trials(ledger, trial, *scheduler.time_attr);
    return;
  }
  const auto time = ResultView(trial, trial.history.back()).number(*scheduler.time_attr);
  if (!time || *time >= *scheduler.first_ranking || trial.stop_iteration) return;
  ledger.warn(
      {"ignored", "perturbation_interval",
       text("Trial {} ended at {}={:g}, and the scheduler first ranks trials at {:g}, so it "
            "had no effect. Lower perturbation_interval or burn_in_period, or change "
            "time_attr.",
            trial.id, *scheduler.time_attr, *time, *scheduler.first_ranking)});
}

}  // namespace waypost
