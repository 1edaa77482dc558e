// A run's part that puts each result before the rules and the policies.
#include "base/json.h"
#include "control/trial_run.h"

namespace waypost {
namespace {

constexpr std::size_t kKeysShown = 20;

std::string missing_metric(const std::string& metric, const Value& metrics) {
  if (const Value* reported = metrics.find_nested(metric)) {
    return text("The metric '{}' must be a number, and the trial reported {}.", metric,
                preview(*reported));
  }
  std::vector<std::string> keys = leaf_paths(metrics);
  const std::string hint = did_you_mean(metric, keys);
  if (keys.size() > kKeysShown) {
    keys.resize(kKeysShown);
    keys.emplace_back("...");
  }
  return text(
      "The search is for the metric '{}', and the trial reported only: {}.{} Correct the name, or "
      "set TUNE_DISABLE_STRICT_METRIC_CHECKING=1 if only some reports have it.",
      metric, keys.empty() ? "nothing" : join(keys, ", "), hint);
}

}  // namespace

std::optional<Error> TrialRun::misuse(const TrialResult& result) const {
  const Settings& settings = ledger_.settings();
  if (!trial_.tracked && (settings.saving.frequency > 0 || settings.saving.at_end)) {
    return Error(ErrorKind::kInvalid,
                 "checkpoint_frequency and checkpoint_at_end need to know what to save. Call "
                 "tune.track(...) before the first report, or remove those settings.");
  }
  const bool only_done = result.metrics.map().size() == 1 && result.metrics.find("done") != nullptr;
  if (only_done) return std::nullopt;
  for (const std::string& metric : settings.required_metrics) {
    if (ResultView(trial_, result).number(metric)) continue;
    return Error(ErrorKind::kInvalid, missing_metric(metric, result.metrics));
  }
  return std::nullopt;
}

Decision TrialRun::judge(const TrialResult& result, Value& advice) {
  const ResultView view(trial_, result);
  const bool must_stop = trial_.extended_to ? result.iteration >= *trial_.extended_to
                                            : ledger_.settings().stop_rule.stops(view);
  // An iteration that runs again gets the answer it got before.
  if (!trial_.is_unjudged(result.iteration)) {
    return must_stop ? Decision::kStop : standing_decision(result.iteration);
  }
  Decision decision = must_stop ? Decision::kStop : ask_scheduler(view);
  if (context_.hooks.judge) {
    advice = context_.hooks.judge(Value::Map{{"trial", trial_.index},
                                             {"result", view.all_keys(ledger_.state())},
                                             {"decision", decision_name(decision)},
                                             {"must_stop", must_stop}});
    if (advice == "stopper") return Decision::kStop;
    if (!advice.is_null()) decision = parse_decision(advice.string());
  }
  if (decision != Decision::kPause || result.can_pause) return decision;
  explain_why_it_cannot_pause();
  return Decision::kContinue;
}

Decision TrialRun::ask_scheduler(const ResultView& view) {
  for (const std::string& key : ledger_.settings().stop_rule.keys_absent_from(view)) {
    ledger_.notify_once("stop " + key,
                        text("stop= names '{}', which trial {} did not report.{}", key, trial_.id,
                             did_you_mean(key, leaf_paths(view.metrics()))));
  }
  const std::optional<std::string>& time_attr = ledger_.scheduler().traits().time_attr;
  if (time_attr && !view.number(*time_attr)) {
    ledger_.notify_once(
        "time_attr",
        text("The scheduler's time_attr is '{}', which trial {} did not report.{}", *time_attr,
             trial_.id, did_you_mean(*time_attr, leaf_paths(view.metrics()))));
  }
  return ledger_.scheduler().decide(view, context_.scheduler_context());
}

std::optional<Error> TrialRun::ask_for_resources(const TrialResult& result) {
  if (!context_.hooks.resize || !trial_.is_unjudged(result.iteration)) return std::nullopt;
  const Value amounts = context_.hooks.resize(
      Value::Map{{"trial", trial_.index},
                 {"result", ResultView(trial_, result).all_keys(ledger_.state())},
                 {"capacity", context_.capacity.to_value()}});
  if (amounts.is_null()) return std::nullopt;
  return error_of([&] { context_.resize(trial_, amounts); });
}

}  // namespace waypost
