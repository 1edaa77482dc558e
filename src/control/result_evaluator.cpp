#include "control/result_evaluator.h"

#include "base/json.h"
#include "control/result_warnings.h"
#include "state/stop_reason.h"

namespace waypost {
namespace {

constexpr std::size_t kKeysShown = 20;

std::string missing_metric(const std::string& metric, const Value& metrics) {
  if (const Value* reported = metrics.find_nested(metric)) {
    return text("The metric '{}' must be a number, and the trial reported {}.", metric,
                preview(*reported));
  }
  if (metrics.map().size() == 1 && metrics.find("_metric") != nullptr) {
    return text(
        "The search is for the metric '{0}', and the trainable gave a bare number, which is "
        "reported as _metric. Give a dict in its place, as in {{'{0}': number}}.",
        metric);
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

ResultEvaluator::Evaluation stop_for(StopCause cause, std::optional<double> chance = {}) {
  return {.decision = Decision::kStop, .reason = stop_reason(cause, chance)};
}

StopCause cause_of_scheduler_stop(const Ledger& ledger, const ResultView& result) {
  const SchedulerTraits& scheduler = ledger.scheduler().traits();
  if (scheduler.time_attr && scheduler.max_t &&
      result.number(*scheduler.time_attr) >= scheduler.max_t) {
    return StopCause::kMaxT;
  }
  const Goal goal = ledger.settings().scheduler.goal();
  const bool is_finite = !result.has_objectives(goal) || result.has_finite_objectives(goal);
  return is_finite ? StopCause::kScheduler : StopCause::kDiverged;
}

}  // namespace

Decision recorded_decision(const Trial& trial, std::size_t iteration) {
  if (iteration >= trial.stop_iteration.value_or(SIZE_MAX)) return Decision::kStop;
  if (iteration >= trial.pause_iteration.value_or(SIZE_MAX)) return Decision::kPause;
  return Decision::kContinue;
}

ResultEvaluator::ResultEvaluator(Ledger& ledger, const SearchHooks& hooks, const ResourcePool& pool,
                                 std::function<SchedulerContext()> scheduler_context, Judge judge,
                                 Resize resize)
    : ledger_(ledger),
      hooks_(hooks),
      pool_(pool),
      scheduler_context_(std::move(scheduler_context)),
      judge_(std::move(judge)),
      resize_(std::move(resize)) {}

std::optional<Error> ResultEvaluator::find_misuse(const Trial& trial,
                                                  const TrialResult& result) const {
  const Settings& settings = ledger_.settings();
  if (!trial.tracked && (settings.saving.frequency > 0 || settings.saving.at_end)) {
    return Error(ErrorKind::kInvalid,
                 "checkpoint_frequency and checkpoint_at_end need to know what to save. Call "
                 "tune.track(...) before the first report, or remove those settings.");
  }
  const bool only_done = result.metrics.map().size() == 1 && result.metrics.find("done") != nullptr;
  if (only_done) return std::nullopt;
  for (const std::string& metric : settings.required_metrics) {
    if (ResultView(trial, result).number(metric)) continue;
    return Error(ErrorKind::kInvalid, missing_metric(metric, result.metrics));
  }
  return std::nullopt;
}

ResultEvaluator::Evaluation ResultEvaluator::evaluate(const Trial& trial,
                                                      const TrialResult& result) {
  const ResultView view(trial, result);
  const bool must_stop = trial.extended_to ? result.iteration >= *trial.extended_to
                                           : ledger_.settings().stop_rule.stops(view);
  const auto forced = [&] {
    return stop_for(trial.extended_to ? StopCause::kExtension : StopCause::kStopSetting);
  };
  if (!trial.needs_decision(result.iteration)) {
    return must_stop ? forced() : Evaluation{recorded_decision(trial, result.iteration)};
  }
  if (must_stop) warn_of_counted_done(ledger_, trial, view);
  Evaluation built_in = must_stop ? forced() : ask_built_in(trial, result);
  if (!hooks_.decide) return built_in;
  Value advice = hooks_.decide(Value::Map{{"trial", trial.index},
                                          {"result", view.all_keys(ledger_.state())},
                                          {"decision", decision_name(built_in.decision)},
                                          {"must_stop", must_stop}});
  if (advice.is_null()) return built_in;
  const Decision decision = advice == "stopper" ? Decision::kStop : parse_decision(advice.string());
  if (decision != Decision::kStop) return {decision, std::move(advice)};
  if (built_in.decision != Decision::kStop) built_in = stop_for(StopCause::kPolicy);
  built_in.advice = std::move(advice);
  return built_in;
}

ResultEvaluator::Evaluation ResultEvaluator::ask_built_in(const Trial& trial,
                                                          const TrialResult& result) {
  const ResultView view(trial, result);
  const Decision decision = ledger_.scheduler().decide(view, scheduler_context_());
  warn_of_result(ledger_, trial, view, decision);
  if (decision == Decision::kStop) return stop_for(cause_of_scheduler_stop(ledger_, view));
  const Judgement judgement = judge_(trial, result);
  if (judgement.stop == Judgement::Stop::kNone) return {decision};
  const bool is_over_budget = judgement.stop == Judgement::Stop::kOverBudget;
  return stop_for(is_over_budget ? StopCause::kBudget : StopCause::kUnpromising, judgement.chance);
}

std::optional<Error> ResultEvaluator::reallocate(const Trial& trial, const TrialResult& result) {
  if (!hooks_.resize || !trial.needs_decision(result.iteration)) return std::nullopt;
  const Value amounts =
      hooks_.resize(Value::Map{{"trial", trial.index},
                               {"result", ResultView(trial, result).all_keys(ledger_.state())},
                               {"capacity", pool_.capacity().to_value()}});
  if (amounts.is_null()) return std::nullopt;
  return error_of([&] { resize_(trial, amounts); });
}

}  // namespace waypost
