// One search by the real controller, on made-up learning curves and a simulated clock. Prints how
// far its best score falls short of 1. pausing.py runs this.
#include <iostream>
#include <map>

#include "base/json.h"
#include "base/overloaded.h"
#include "control/controller.h"

namespace waypost {
namespace {

Value settings_for(const Value& options) {
  Value settings = parse_json(R"({
      "trainable": "curve", "metric": "score", "mode": "max", "max_failures": 0, "resources": {"CPU": 1},
      "space": {"limit": {"$sample": {"kind": "uniform", "lower": 0, "upper": 1}},
                "slowness": {"$sample": {"kind": "loguniform", "lower": 1, "upper": 16}}}})");
  Value scheduler = parse_json(R"({"kind": "asha", "time_attr": "training_iteration", "max_t": 64,
      "grace_period": 1, "reduction_factor": 4, "brackets": 1, "stop_last_trials": true})");
  scheduler.set("promote", options.at("promote"));
  settings.set("scheduler", std::move(scheduler));
  settings.set("seed", options.at("seed"));
  settings.set("num_samples", options.at("samples"));
  return settings;
}

// Time is counted in steps of training.
class Simulation {
 public:
  explicit Simulation(const Value& options)
      : start_cost_(options.at("start_cost").number()),
        random_(options.at("seed").count()),
        controller_({},
                    {.opened = {.settings = settings_for(options)},
                     .pool = ResourcePool(Resources(Value::Map{{"CPU", options.at("slots")}}))},
                    {}) {}

  Value run(double time_limit) {
    for (;;) {
      controller_.start_trials({now_, now_});
      for (const Command& command : controller_.take_effects().commands) execute(command);
      if (events_.empty() || events_.begin()->first > time_limit) break;
      auto next = events_.extract(events_.begin());
      now_ = next.key();
      if (const auto* report = std::get_if<event::Reported>(&next.mapped())) {
        best_ = std::max(best_, report->metrics["true_score"].number());
      }
      controller_.handle(std::move(next.mapped()), {now_, now_});
    }
    return Value::Map{{"regret", 1 - best_}, {"time", now_}};
  }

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
    const Trial& trial = controller_.state().trial(index);
    Random random = random_.fork(index).fork(trial.iteration);
    const double progress =
        static_cast<double>(trial.iteration + 1) / trial.config()["slowness"].number();
    const double score = trial.config()["limit"].number() * (1 - std::exp(-progress));
    const Value metrics =
        Value::Map{{"score", score + random.normal() / 50}, {"true_score", score}};
    events_.emplace(now_ + delay + 0.8 + 0.4 * random.unit(),
                    event::Reported{.trial = index,
                                    .metrics = metrics,
                                    .pending = PendingCheckpointRef(),
                                    .can_pause = true});
  }

  double start_cost_;
  Random random_;
  Controller controller_;
  std::multimap<double, Event> events_;
  double now_ = 0;
  double best_ = 0;
};

}  // namespace
}  // namespace waypost

int main(int count, char** arguments) {
  if (count != 2) return 2;
  const waypost::Value options = waypost::parse_json(arguments[1]);
  std::cout << to_json(waypost::Simulation(options).run(options.at("time_limit").number())) << '\n';
}
