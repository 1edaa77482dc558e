#include "views/progress.h"

#include <algorithm>
#include <span>
#include <utility>

#include "search/space.h"
#include "state/result_view.h"
#include "state/summary.h"

namespace waypost {
namespace {

constexpr std::size_t kMaxRows = 50;

}  // namespace

Progress::Progress(const Controller& controller)
    : controller_(controller),
      varying_paths_(Space(controller.state().space()).varying_paths()),
      is_resumed_(!controller.state().trials().empty()) {
  for (const Trial& trial : controller_.state().trials()) {
    for (const TrialResult& result : trial.history) update_best(trial, result);
  }
}

void Progress::note(const Fact& fact) {
  const ExperimentState& state = controller_.state();
  if (const auto* report = std::get_if<fact::Reported>(&fact)) {
    const Trial& trial = state.trial(report->trial);
    const TrialResult* result = trial.result_at(report->generation, report->iteration);
    if (result != nullptr) update_best(trial, *result);
  }
  has_advanced_ = has_advanced_ || std::holds_alternative<fact::Committed>(fact) ||
                  std::holds_alternative<fact::Finished>(fact);
  const auto* failed = std::get_if<fact::Failed>(&fact);
  if (failed != nullptr && failures_.size() < kMaxRows) {
    failures_.emplace_back(Value::Map{{"name", state.trial(failed->trial).name},
                                      {"error", failed->error},
                                      {"retry", failed->retry}});
  }
}

void Progress::update_best(const Trial& trial, const TrialResult& result) {
  const std::optional<Objective>& objective = controller_.state().settings().objective;
  if (!objective) return;
  const ResultView view(trial, result);
  const Score score = view.score(*objective);
  const Goal& goal = controller_.state().settings().goal;
  if (score <= best_score_) return;
  if (!goal.is_plain() && !view.standing(goal, Goal::Unreported::kBroken).is_feasible()) return;
  best_score_ = score;
  best_trial_ = trial.index;
  best_ = Value::Map{{"id", trial.id},
                     {"iteration", result.iteration},
                     {"metric", objective->metric},
                     {"value", view.number(objective->metric)}};
}

Value Progress::take() {
  const ExperimentState& state = controller_.state();
  const auto rows = [&](std::span<const std::size_t> indexes) {
    Value::List list;
    for (const std::size_t index : indexes.last(std::min(indexes.size(), kMaxRows))) {
      list.push_back(summarize_trial(state, state.trial(index), varying_paths_));
    }
    return list;
  };
  Value::Map counts;
  for (std::size_t i = 0; i < kTrialStatusCount; ++i) {
    const auto status = static_cast<TrialStatus>(i);
    counts.emplace_back(status_name(status), state.count(status));
  }
  const auto ended = std::span(state.recent_endings()).subspan(endings_taken_);
  endings_taken_ += ended.size();
  if (!best_.is_null()) best_.set("status", status_name(state.trial(best_trial_).status));
  return Value::Map{{"total", controller_.total_trials()},
                    {"counts", counts},
                    {"waiting", controller_.waiting_reason()},
                    {"active", rows(controller_.active_trials())},
                    {"ended", rows(ended)},
                    {"failures", std::exchange(failures_, {})},
                    {"is_resumed", is_resumed_},
                    {"has_advanced", has_advanced_},
                    {"best", best_}};
}

}  // namespace waypost
