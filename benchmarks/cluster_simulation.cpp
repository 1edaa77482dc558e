// The real controller, wire codec and journal against simulated nodes, on the real clock. Prints
// the share of the slots' time in which they train rather than wait. cluster.py runs this.
#include <iostream>
#include <map>

#include "base/json.h"
#include "base/overloaded.h"
#include "cluster/wire.h"
#include "control/controller.h"

namespace waypost {
namespace {

constexpr std::size_t kSlotsPerNode = 8;
constexpr double kStepSeconds = 1;
constexpr double kWriteSeconds = 0.5;
constexpr std::size_t kStepsPerSave = 10;

double now() { return system_clock().steady(); }

constexpr std::string_view kSettings = R"({
      "trainable": "curve", "metric": "score", "mode": "max", "max_failures": 0, "seed": 0,
      "num_samples": -1, "resources": {"CPU": 4, "GPU": 1}, "checkpoints": {"num_to_keep": 1},
      "space": {"x": {"$sample": {"kind": "uniform", "lower": 0, "upper": 1}}},
      "scheduler": {"kind": "asha", "time_attr": "training_iteration", "max_t": 100, "brackets": 1,
                    "grace_period": 5, "reduction_factor": 4, "stop_last_trials": true}})";

class Simulation {
 public:
  explicit Simulation(const Value& options)
      : slots_(options.at("slots").count()),
        journal_(local_filesystem(), system_clock(), options.at("journal").string(), {}),
        controller_({}, {.opened = {.settings = parse_json(kSettings)}, .pool = ResourcePool()},
                    {0, now()}) {
    journal_.keep_alive_in_background();
    journal_.replay([](const Value&) {});
    const Resources node(Value::Map{{"CPU", 4 * kSlotsPerNode}, {"GPU", kSlotsPerNode}});
    controller_.change_pool([&](ResourcePool& pool) {
      for (std::size_t id = 0; id < slots_ / kSlotsPerNode; ++id) pool.add_node(id, node);
    });
  }

  Value run(double seconds) {
    const double began = now();
    ends_at_ = began + seconds;
    const std::clock_t cpu_began = std::clock();
    while (now() < ends_at_) {
      for (const double due = now(); !events_.empty() && events_.begin()->first <= due;) {
        const std::string line = events_.extract(events_.begin()).mapped();
        controller_.handle(wire::decode_event(parse_json(line)), {0, due});
      }
      const bool has_more = controller_.start_trials({0, now()});
      Effects effects = controller_.take_effects();
      for (Fact& fact : effects.facts) journal_.append(encode_fact(std::move(fact)));
      journal_.flush();
      for (const Command& command : effects.commands) execute(command);
      if (!has_more) system_clock().sleep(events_.begin()->first - now());
    }
    const double cpu = static_cast<double>(std::clock() - cpu_began) / CLOCKS_PER_SEC;
    return Value::Map{{"busy", trained_ / seconds / static_cast<double>(slots_)},
                      {"cpu", cpu / seconds},
                      {"trials", controller_.state().trials().size()}};
  }

 private:
  void execute(const Command& command) {
    std::visit(Overloaded{[this](const command::StartTrial& start) {
                            to_json(wire::encode(start, {}));
                            // The first steps differ, as those of trials that start together do.
                            train(start.trial, kStepSeconds * random_.unit());
                          },
                          [this](const command::Reply& reply) {
                            if (reply.decision == Decision::kContinue) {
                              train(reply.trial, kStepSeconds);
                            } else {
                              send(0, event::WorkerEnded{reply.trial});
                            }
                          },
                          [this](const command::WriteCheckpoint& write) {
                            send(kWriteSeconds,
                                 event::Written{write.trial, checkpoint_name(write.checkpoint)});
                          },
                          [](const auto& /*other*/) {}},
               command);
  }

  void train(std::size_t index, double seconds) {
    const Trial& trial = controller_.state().trial(index);
    event::Reported report{index, Value::Map{{"score", trial.config()["x"]}}, seconds};
    if ((trial.iteration + 1) % kStepsPerSave == 0) report.pending.emplace();
    trained_ += std::clamp(ends_at_ - now(), 0.0, seconds);
    send(seconds, std::move(report));
  }

  void send(double delay, Event event) {
    events_.emplace(now() + delay, to_json(wire::encode(std::move(event))));
  }

  std::size_t slots_;
  Journal journal_;
  Controller controller_;
  Random random_{0};
  std::multimap<double, std::string> events_;
  double ends_at_ = 0;
  double trained_ = 0;
};

}  // namespace
}  // namespace waypost

int main(int count, char** arguments) {
  if (count != 2) return 2;
  const waypost::Value options = waypost::parse_json(arguments[1]);
  std::cout << to_json(waypost::Simulation(options).run(options.at("seconds").number())) << '\n';
}
