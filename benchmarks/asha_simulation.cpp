// One search by the real controller, on made-up learning curves and a simulated clock. Prints how
// far its best score falls short of 1. pausing.py runs this.
#include <iostream>

#include "base/json.h"
#include "search_simulation.h"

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

SearchSimulation::Step next_step(const Trial& trial, std::size_t seed) {
  Random random = Random(seed).fork(trial.index).fork(trial.iteration);
  const double progress =
      static_cast<double>(trial.iteration + 1) / trial.config()["slowness"].number();
  const double score = trial.config()["limit"].number() * (1 - std::exp(-progress));
  return {Value::Map{{"score", score + random.normal() / 50}, {"true_score", score}},
          0.8 + 0.4 * random.unit()};
}

Value simulate(const Value& options) {
  SearchSimulation search(
      settings_for(options), options.at("slots"), options.at("start_cost").number(),
      [&](const Trial& trial) { return next_step(trial, options.at("seed").count()); });
  double best = 0;
  while (const auto metrics = search.next_report(options.at("time_limit").number())) {
    best = std::max(best, metrics->at("true_score").number());
  }
  return Value::Map{{"regret", 1 - best}, {"time", search.now()}};
}

}  // namespace
}  // namespace waypost

int main(int count, char** arguments) {
  if (count != 2) return 2;
  std::cout << to_json(waypost::simulate(waypost::parse_json(arguments[1]))) << '\n';
}
