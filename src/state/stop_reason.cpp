#include "state/stop_reason.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "state/result_view.h"

namespace waypost {
namespace {

struct CauseText {
  std::string_view name;
  std::string_view ending;
  std::string_view phrase;
};

// In the order of StopCause.
constexpr std::array kCauses = std::to_array<CauseText>({
    {"stop", "stop_condition", "it met stop= or reported done"},
    {"extension", "completed", "it reached the iteration that it was extended to"},
    {"max_t", "completed", "it reached max_t"},
    {"diverged", "diverged", "its metric was not finite"},
    {"scheduler", "scheduler", "the scheduler ranked it below others"},
    {"unpromising", "searcher", "a new trial promised more"},
    {"budget", "budget", "the budget could not finish both it and a more promising trial"},
    {"policy", "scheduler", "a stopper or other code of the search asked for it"},
    {"search_ended", "search_ended", "a stopper or other code ended the whole search"},
    {"user", "user", "it was stopped by hand"},
    {"repair", "repair", "a repair could not continue it exactly"},
});

// Release 0.1 recorded no cause, so the last result has to show it.
std::string_view inferred_cause(const Settings& settings, const Trial& trial) {
  if (trial.history.empty() || trial.history.back().decision != Decision::kStop) return "user";
  const ResultView last(trial, trial.history.back());
  if (trial.extended_to) return "extension";
  if (settings.stop_rule.stops(last)) return "stop";
  const Value& scheduler = settings.scheduler.description;
  const std::optional<double> max_t = scheduler["max_t"].as_number();
  const bool is_trained = max_t && scheduler["time_attr"].is_string() &&
                          last.number(scheduler["time_attr"].string()) >= max_t;
  return is_trained ? "max_t" : "scheduler";
}

}  // namespace

Value ending_of(const ExperimentState& state, const Trial& trial) {
  if (trial.status == TrialStatus::kError) return "error";
  if (trial.status != TrialStatus::kTerminated && trial.status != TrialStatus::kSaving) return {};
  if (!trial.stop_iteration) return "completed";
  if (!trial.history.empty()) {
    const TrialResult& last = trial.history.back();
    if (last.metrics["done"].as_number().value_or(0) != 0) return "completed";
    if (last.by_stopper) return "stop_condition";
  }
  const Value& recorded = trial.stop_reason["cause"];
  const std::string_view cause =
      recorded.is_string() ? recorded.string() : inferred_cause(state.settings(), trial);
  const auto* known = std::ranges::find(kCauses, cause, &CauseText::name);
  return known != kCauses.end() ? known->ending : cause;
}

bool was_stopped_early(const ExperimentState& state, const Trial& trial) {
  const Value ending = ending_of(state, trial);
  return !ending.is_null() && ending != "completed" && ending != "stop_condition" &&
         ending != "error";
}

Value stop_reason(StopCause cause, std::optional<double> chance) {
  Value reason = Value::Map{{"cause", kCauses.at(static_cast<std::size_t>(cause)).name}};
  if (chance) reason.set("chance", std::round(*chance * 1000) / 1000);
  return reason;
}

Value describe_stop(const Trial& trial) {
  const Value& cause = trial.stop_reason["cause"];
  if (!trial.stop_iteration || !cause.is_string()) return {};
  const auto* known = std::ranges::find(kCauses, cause.string(), &CauseText::name);
  const std::string_view phrase = known != kCauses.end() ? known->phrase : cause.string();
  const std::optional<double> chance = trial.stop_reason["chance"].as_number();
  if (!chance) return phrase;
  return text("{}; its chance to become the best was {}", phrase,
              *chance < 0.001 ? "under 0.1%" : text("{:.1f}%", 100 * *chance));
}

}  // namespace waypost
