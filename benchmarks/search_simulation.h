#pragma once

#include <map>

#include "base/overloaded.h"
#include "control/controller.h"

namespace waypost {

// One search by the real controller on a simulated clock, whose unit is about a step of training.
class SearchSimulation {
 public:
  struct Step {
    Value metrics;
    double duration = 1;
  };
  // Gives a trial's next step, or nothing if its training is over.
  using Train = std::function<std::optional<Step>(const Trial&)>;

  SearchSimulation(Value settings, const Value& slots, double start_cost, Train train)
      : start_cost_(start_cost),
        train_(std::move(train)),
        controller_({},
                    {.opened = {.settings = std::move(settings)},
                     .pool = ResourcePool(Resources(Value::Map{{"CPU", slots}}))},
                    {}) {}

  // Runs to the next report, and returns its metrics. Returns nothing once the search has ended or
  // the time is up.
  std::optional<Value> next_report(double time_limit) {
    for (;;) {
      controller_.start_trials({now_, now_});
      Effects effects = controller_.take_effects();
      notices_.insert(notices_.end(), effects.notices.begin(), effects.notices.end());
      for (const Command& command : effects.commands) execute(command);
      if (events_.empty() || events_.begin()->first > time_limit) return std::nullopt;
      auto next = events_.extract(events_.begin());
      now_ = next.key();
      const auto* report = std::get_if<event::Reported>(&next.mapped());
      std::optional<Value> metrics;
      if (report != nullptr) metrics = report->metrics;
      controller_.handle(std::move(next.mapped()), {now_, now_});
      if (metrics) return metrics;
    }
  }

  double now() const { return now_; }
  const ExperimentState& state() const { return controller_.state(); }
  const std::vector<std::string>& notices() const { return notices_; }

 private:
  void execute(const Command& command) {
    std::visit(
        Overloaded{[this](const command::StartTrial& start) { step(start.trial, start_cost_); },
                   [this](const command::Reply& reply) {
                     if (reply.decision == Decision::kContinue) return step(reply.trial, 0);
                     events_.emplace(now_, event::WorkerEnded{reply.trial});
                   },
                   [this](const command::WriteCheckpoint& write) {
                     events_.emplace(now_ + 0.1, event::Written{write.trial, "saved"});
                   },
                   [](const auto& /*other*/) {}},
        command);
  }

  void step(std::size_t index, double delay) {
    std::optional<Step> next = train_(state().trial(index));
    if (!next) {
      events_.emplace(now_, event::WorkerEnded{.trial = index, .returned = true});
      return;
    }
    events_.emplace(now_ + delay + next->duration,
                    event::Reported{.trial = index,
                                    .metrics = std::move(next->metrics),
                                    .seconds = next->duration,
                                    .pending = PendingCheckpointRef(),
                                    .can_pause = true});
  }

  double start_cost_;
  Train train_;
  Controller controller_;
  std::multimap<double, Event> events_;
  std::vector<std::string> notices_;
  double now_ = 0;
};

}  // namespace waypost
