// The real controller on made-up data-parallel jobs and a simulated clock. elastic.py runs this,
// and benchmarks/README.md states the workloads.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <map>
#include <set>

#include "base/json.h"
#include "base/overloaded.h"
#include "control/controller.h"

namespace waypost {
namespace {

constexpr double kStartSeconds = 30;
constexpr double kWriteSeconds = 5;
constexpr double kHour = 3600;
constexpr double kArrivalSeconds = 8 * kHour;
constexpr double kSecondsBetweenLeavingPoints = 2;
constexpr double kTickSeconds = 10;
constexpr std::size_t kEpochsPerProfile = 5;
constexpr double kSlowdownAcrossNodes = 5;
constexpr BatchRange kBatches{.initial_total = 128,
                              .max_total = 32768,
                              .min_local = 16,
                              .max_local = 512,
                              .accumulates = true};

// What a job is really like, which the controller has to find out.
struct Job {
  ThroughputModel model{.compute = {0.01, 0.0004}, .within_node = {0.03, 0.002}, .overlap = 1.5};
  double first_noise_scale = 1000;  // It grows tenfold as the job trains.
  std::size_t epochs = 81;
  double epoch_seconds = 60;  // On one device.

  static Job of_queue(Random random) {
    const auto spread = [&](double least, double ratio) {
      return least * std::pow(ratio, random.unit());
    };
    const double kind = random.unit();
    const double hours = spread(kind < 0.72 ? 0.1 : (kind < 0.92 ? 1 : 10), 10);
    Job job{.first_noise_scale = spread(300, 10) * std::sqrt(hours), .epochs = 40};
    job.model.within_node.base = spread(0.01, 10);
    job.model.within_node.slope = job.model.within_node.base / 15;
    job.epoch_seconds = hours * kHour / static_cast<double>(job.epochs);
    return job;
  }

  GradientNoise noise(std::size_t epoch) const {
    const double growth = std::pow(10, static_cast<double>(epoch) / static_cast<double>(epochs));
    return {1, first_noise_scale * growth / static_cast<double>(kBatches.initial_total)};
  }
  Goodput goodput(std::size_t epoch) const { return {model, noise(epoch), kBatches}; }
  double speedup(Placement placement, std::size_t epoch) const {
    return goodput(epoch).best(placement) / goodput(epoch).best({1, 1});
  }

  // The most devices, in powers of two, that it uses at least that efficiently.
  std::size_t tuned_size(double efficiency, std::size_t devices) const {
    std::size_t size = devices;
    while (size > 1 && speedup({1, size}, epochs / 2) < efficiency * static_cast<double>(size))
      size /= 2;
    return size;
  }
};

// "size" is a number of devices for every trial, "efficiency" sizes each by itself, and without
// either the scheduler is elastic. "node_size" divides the devices among nodes, and "hide_nodes"
// shows them to the controller as one machine all the same.
class Simulation {
 public:
  explicit Simulation(Value options)
      : options_(std::move(options)),
        is_queue_(options_.at("workload") == "queue"),
        devices_(options_.at("devices").count()),
        trials_(options_.at("trials").count()),
        random_(options_.at("seed").count()),
        cluster_(pool_of(options_["node_size"].optional_count())),
        controller_({},
                    {.opened = {.settings = settings()},
                     .pool = hides_nodes() ? pool_of(std::nullopt) : cluster_,
                     .hooks = hooks()},
                    {}) {
    for (std::size_t i = 0; i < trials_; ++i) {
      arrivals_.push_back(is_queue_ ? kArrivalSeconds * random_.fork("arrival").fork(i).unit() : 0);
    }
    std::ranges::sort(arrivals_);
    for (std::size_t i = 0; is_queue_ && i < trials_; ++i) {
      at(arrivals_[i], [this, i] {
        controller_.apply_command(std::to_string(i),
                                  Value::Map{{"verb", "extend"}, {"num_samples", i + 1}},
                                  {now_, now_});
      });
    }
  }

  Value run() {
    const double limit = options_["time_limit"].as_number().value_or(INFINITY);
    for (;;) {
      while (timed_step()) {
      }
      const Effects effects = controller_.take_effects();
      for (const Command& command : effects.commands) execute(command);
      for (const Fact& fact : effects.facts) {
        if (const auto* rescaled = std::get_if<fact::Rescaled>(&fact)) cut_short(rescaled->trial);
      }
      if (agenda_.empty() || agenda_.begin()->first > limit) break;
      if (is_elastic() && agenda_.begin()->first > now_ + kTickSeconds)
        at(now_ + kTickSeconds, [] {});
      auto next = agenda_.extract(agenda_.begin());
      now_ = next.key();
      next.mapped()();
    }
    std::size_t rescales = 0;
    for (const Trial& trial : controller_.state().trials()) rescales += trial.rescale_count;
    return Value::Map{{"time", now_},
                      {"mean_completion", completion_seconds_ / static_cast<double>(trials_)},
                      {"unfinished", trials_ - controller_.state().count(TrialStatus::kTerminated)},
                      {"rescales", rescales},
                      {"longest_plan", longest_step_}};
  }

 private:
  using Agenda = std::multimap<double, std::function<void()>>;

  struct Worker {
    Job job;
    Grant grant;
    Placement placement;
    std::size_t epoch = 0;
    double share_done = 0;  // Of that epoch.
    double epoch_seconds = 0;
    std::optional<Agenda::iterator> stretch_end;  // While it trains.
    double stretch_began = 0;
    std::vector<Timing> timings;
    bool has_profiled = false;
    bool has_reported = false;  // And waits for the answer to that.
    bool is_leaving = false;
  };

  Job job_of(const Value& config) const {
    Job job = is_queue_ ? Job::of_queue(Random(config.at("kind").count())) : Job();
    job.model.across_nodes = {kSlowdownAcrossNodes * job.model.within_node.base,
                              kSlowdownAcrossNodes * job.model.within_node.slope};
    return job;
  }

  ResourcePool pool_of(std::optional<std::size_t> node_size) const {
    if (!node_size) return ResourcePool(Resources(Value::Map{{"CPU", devices_}}));
    ResourcePool pool;
    for (std::size_t node = 0; node < devices_ / *node_size; ++node) {
      pool.add_node(node, Resources(Value::Map{{"CPU", *node_size}}));
    }
    pool.settle();
    return pool;
  }

  bool hides_nodes() const { return options_["hide_nodes"].is_true(); }

  bool is_elastic() const { return options_["efficiency"].is_null() && options_["size"].is_null(); }

  SearchHooks hooks() {
    if (options_["efficiency"].is_null()) return {};
    return {.resources_for = [this](const Value& config) {
      return Value::Map{
          {"CPU", job_of(config).tuned_size(options_["efficiency"].number(), devices_)}};
    }};
  }

  Value settings() const {
    Value settings = parse_json(R"({
      "trainable": "job", "metric": "score", "mode": "max", "max_failures": 0,
      "checkpoints": {"frequency": 1000000},
      "space": {"limit": {"$sample": {"kind": "uniform", "lower": 0, "upper": 1}},
                "slowness": {"$sample": {"kind": "loguniform", "lower": 1, "upper": 16}},
                "kind": {"$sample": {"kind": "randint", "lower": 0, "upper": 1000000000}}}})");
    Value scheduler =
        parse_json(is_queue_ ? R"({"kind": "fifo"})" : R"({"kind": "asha", "max_t": 81,
      "time_attr": "training_iteration", "grace_period": 1, "reduction_factor": 3, "brackets": 1,
      "stop_last_trials": true})");
    if (const Value& size = options_["size"]; !size.is_null() && cluster_.is_cluster()) {
      settings.set("resources", Value::Map{{"CPU", 1}});
      settings.set("workers", Value::Map{{"min", size}, {"max", size}});
    } else if (options_["efficiency"].is_null()) {
      settings.set("resources", Value::Map{{"CPU", options_["size"].optional_count().value_or(1)}});
    }
    if (is_elastic()) {
      scheduler.set("elastic", Value::Map{{"fairness", -1}});
      settings.set("workers", Value::Map{{"min", 1}, {"max", devices_}});
    }
    settings.set("scheduler", std::move(scheduler));
    settings.set("seed", options_.at("seed"));
    settings.set("num_samples", is_queue_ ? 0 : trials_);
    return settings;
  }

  bool timed_step() {
    const auto began = std::chrono::steady_clock::now();
    const bool has_more = controller_.start_trials({now_, now_}, 1);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - began;
    longest_step_ = std::max(longest_step_, taken.count());
    return has_more;
  }

  void at(double time, std::function<void()> act) { agenda_.emplace(time, std::move(act)); }
  void tell(double delay, Event event) {
    at(now_ + delay, [this, event = std::move(event)] { controller_.handle(event, {now_, now_}); });
  }

  void execute(const Command& command) {
    std::visit(Overloaded{[this](const command::StartTrial& start) { begin(start); },
                          [this](const command::Reply& reply) { go_on(reply); },
                          [this](const command::WriteCheckpoint& write) {
                            tell(kWriteSeconds,
                                 event::Written{write.trial, std::to_string(write.checkpoint)});
                          },
                          [](const auto& /*other*/) {}},
               command);
  }

  void begin(const command::StartTrial& start) {
    Worker& worker = workers_[start.trial];
    worker.job = job_of(start.config);
    worker.grant = cluster_.acquire(start.grant);
    worker.placement = {std::set(worker.grant.nodes.begin(), worker.grant.nodes.end()).size(),
                        start.grant.ranks * start.grant.resources.threads()};
    worker.has_profiled = worker.is_leaving = false;
    if (cluster_.is_cluster() && !hides_nodes()) {
      tell(0, event::Placed{.trial = start.trial, .nodes = worker.placement.nodes});
    }
    tell(kStartSeconds, event::Tracking{start.trial});
  }

  void go_on(const command::Reply& reply) {
    Worker& worker = workers_.at(reply.trial);
    const std::size_t epoch = worker.epoch;
    const bool is_done = epoch == worker.job.epochs;
    if (std::exchange(worker.has_reported, false)) {
      using enum event::SavePoint::Kind;
      tell(0, event::SavePoint{.trial = reply.trial,
                               .steps = epoch,
                               .kind = is_done ? kRequired : kOptional,
                               .scored = true});
      return;
    }
    worker.is_leaving = worker.is_leaving || reply.decision != Decision::kContinue;
    if (reply.save) {
      tell(0, event::Snapshotted{reply.trial, {.in_memory = true}});
    } else if (worker.is_leaving || is_done) {
      if (is_done || reply.decision == Decision::kStop)
        completion_seconds_ += now_ - arrivals_[reply.trial];
      cluster_.release(worker.grant);
      tell(0, event::WorkerEnded{.trial = reply.trial, .returned = is_done});
    } else {
      train(reply.trial, worker);
    }
  }

  void train(std::size_t index, Worker& worker) {
    Random random = random_.fork(index).fork(worker.epoch);
    worker.epoch_seconds = worker.job.epoch_seconds /
                           worker.job.speedup(worker.placement, worker.epoch) *
                           (0.9 + 0.2 * random.unit());
    const double left = (1 - worker.share_done) * worker.epoch_seconds;
    const bool is_due = worker.share_done == 0 && worker.epoch % kEpochsPerProfile == 0;
    if (!std::exchange(worker.has_profiled, true) || is_due) {
      tell(std::min(left / 2, 1.0),
           event::Profiled{index,
                           measure(worker, worker.epoch, random.fork(worker.placement.ranks))});
    }
    worker.stretch_began = now_;
    worker.stretch_end = agenda_.emplace(now_ + left, [this, index] { end_epoch(index); });
    if (controller_.state().trial(index).wanted_workers.value_or(worker.placement.ranks) !=
        worker.placement.ranks)
      cut_short(index);
  }

  // A real trial asks between any two batches whether to leave. This one, only if it may have to.
  void cut_short(std::size_t index) {
    Worker& worker = workers_[index];
    const double time = now_ + kSecondsBetweenLeavingPoints;
    if (!worker.stretch_end || (*worker.stretch_end)->first <= time) return;
    agenda_.erase(*std::exchange(worker.stretch_end, std::nullopt));
    worker.share_done += (time - worker.stretch_began) / worker.epoch_seconds;
    tell(time - now_,
         event::SavePoint{
             .trial = index, .steps = worker.epoch, .kind = event::SavePoint::Kind::kMidStep});
  }

  void end_epoch(std::size_t index) {
    Worker& worker = workers_.at(index);
    worker.stretch_end.reset();
    worker.share_done = 0;
    worker.has_reported = true;
    const Value& config = controller_.state().trial(index).config();
    const double progress = static_cast<double>(++worker.epoch) / config["slowness"].number();
    const double score = config["limit"].number() * (1 - std::exp(-progress)) +
                         random_.fork("score").fork(index).fork(worker.epoch).normal() / 50;
    tell(0, event::Reported{.trial = index,
                            .metrics = Value::Map{{"score", score}},
                            .seconds = worker.epoch_seconds,
                            .tracked = true,
                            .can_pause = true});
  }

  // Only at the sizes that it has run at, and with an error of 5%.
  static JobProfile measure(Worker& worker, std::size_t epoch, Random random) {
    const Placement placement = worker.placement;
    const auto local =
        static_cast<double>(worker.job.goodput(epoch).best_batching(placement).local);
    const double error = std::exp(random.normal() / 20);
    std::erase_if(worker.timings, [&](const Timing& each) {
      return each.placement.ranks == placement.ranks && each.placement.nodes == placement.nodes;
    });
    worker.timings.push_back({placement, local,
                              error * worker.job.model.step_seconds(placement, local, 0),
                              error * worker.job.model.compute_seconds(local)});
    return {kBatches, worker.job.noise(epoch), worker.timings};
  }

  Value options_;
  bool is_queue_;
  std::size_t devices_;
  std::size_t trials_;
  Random random_;
  ResourcePool cluster_;  // Where the ranks really are.
  Controller controller_;
  std::vector<double> arrivals_;
  std::map<std::size_t, Worker> workers_;
  Agenda agenda_;
  double now_ = 0;
  double completion_seconds_ = 0;
  double longest_step_ = 0;
};

}  // namespace
}  // namespace waypost

int main(int count, char** arguments) {
  if (count != 2) return 2;
  std::cout << to_json(waypost::Simulation(waypost::parse_json(arguments[1])).run()) << '\n';
}
