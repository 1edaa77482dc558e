#include "control/observations.h"

#include <algorithm>

#include "state/result_view.h"

namespace waypost {

std::optional<Outcome> outcome_of(const Trial& trial, const Settings& settings,
                                  const StopRule& stop_rule) {
  if (trial.status == TrialStatus::kError) return Outcome();
  const bool is_cut = trial.stop_iteration || trial.pause_iteration || trial.held;
  const bool is_unfinished = !trial.ended() && trial.status != TrialStatus::kSaving;
  if (is_unfinished && !is_cut) return std::nullopt;

  const Objective& objective = *settings.search_objective;
  const auto last = std::find_if(
      trial.history.rbegin(), trial.history.rend(),
      [&](const TrialResult& each) { return ResultView(trial, each).number(objective.metric); });
  if (last == trial.history.rend()) return is_unfinished ? std::nullopt : std::optional(Outcome());
  Outcome outcome{.score = ResultView(trial, *last).score(objective)};

  const ResultView end(trial, trial.history.back());
  const Value& scheduler = settings.source["scheduler"];
  const Value& time_attr = scheduler["time_attr"];
  const double time =
      end.number(time_attr.is_string() ? time_attr.string() : "training_iteration").value_or(0);
  const bool ran_its_course = !is_cut || trial.extended_to || trial.history.back().by_stopper ||
                              stop_rule.stops(end) ||
                              time >= scheduler["max_t"].as_number().value_or(INFINITY);
  // Scores are compared among trials that got about as far: within a factor of two.
  if (!ran_its_course) outcome.stage = std::ilogb(time > 1e-3 ? std::min(time, 1e300) : 1e-3);
  return outcome;
}

}  // namespace waypost
