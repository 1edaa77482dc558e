#include "agent/trial_group.h"
#include "agent/trial_session.h"
#include "base/json.h"
#include "base/overloaded.h"
#include "control/controller.h"
#include "fs/files.h"
#include "fuzz.h"
#include "support/memory_filesystem.h"

namespace waypost::fuzz {
namespace {

constexpr std::string_view kSettings = R"({
    "trainable": "train", "metric": "score", "mode": "max", "num_samples": 1, "max_failures": 0,
    "resources": {"CPU": 1}, "space": {}, "stop": {"training_iteration": 6},
    "checkpoints": {"num_to_keep": 1, "score_attribute": "score", "score_order": "max"},
    "scheduler": {"kind": "asha", "time_attr": "t", "max_t": 8, "grace_period": 1,
                  "reduction_factor": 2, "brackets": 1, "stop_last_trials": true}})";
constexpr std::string_view kStagingArea = "/run/.staging";
constexpr std::uint64_t kSnapshotCap = 1U << 20U;

ControllerOptions options_for(std::size_t ranks) {
  static const Value common = parse_json(kSettings);
  Value settings = common;
  if (ranks > 1) {
    settings.set("workers", Value::Map{{"min", 1}, {"max", ranks}});
    settings.set("scheduler",
                 Value::Map{{"kind", "fifo"}, {"elastic", Value::Map{{"fairness", -1}}}});
  }
  return {.opened = {.settings = std::move(settings)},
          .pool = ResourcePool(Resources(Value::Map{{"CPU", 2}}))};
}

// One attempt, from its workers' sockets to the controller. Whatever they send may fail their
// trial, and never the search, so not even our own error may come out of this.
class Attempt {
 public:
  explicit Attempt(std::size_t ranks)
      : controller_({}, options_for(ranks), {}),
        group_(0, ranks, pending_checkpoints_,
               [this](Event event) { events_.push_back(std::move(event)); }) {
    make_directories(fs_, std::string(kStagingArea));
    fs_.before_read = [](std::string_view /*call*/, const std::string& path) {
      if (path.find("/../") != std::string::npos || path.ends_with("/..")) std::abort();
    };
    controller_.start_trials({});
    for (std::size_t rank = 0; rank < ranks; ++rank) add_worker(rank, ranks > 1);
    settle();
  }

  void send(std::size_t rank, std::string_view line) {
    Worker& worker = workers_.at(rank);
    if (!worker.has_ended) worker.channel->send_line(std::string(line));
    settle();
  }

  void end() {
    for (Worker& worker : workers_) worker.is_killed = true;
    settle();
    expect(controller_.state().trial(0).status != TrialStatus::kRunning,
           "it ends with its workers");
  }

 private:
  struct Worker {
    std::unique_ptr<WorkerProcess> process;
    std::unique_ptr<Channel> channel;
    bool is_killed = false;
    bool has_ended = false;
  };

  void add_worker(std::size_t rank, bool has_peers) {
    auto process = std::make_unique<WorkerProcess>(poller_, rank, [] {});
    auto channel = std::make_unique<Channel>(std::move(process->take_ends()[0]));
    TrialSession::Setup setup{.rank = rank,
                              .has_peers = has_peers,
                              .staging_area = std::string(kStagingArea),
                              .reuse = true,
                              .kill_worker = [this, rank] { workers_[rank].is_killed = true; },
                              .disk_monitor = &disk_monitor_};
    group_.add(
        std::make_shared<TrialSession>(std::move(setup), group_, *process, pending_checkpoints_),
        TrialLog(directory_, console_, {}, {.directory = "trial"}, rank));
    workers_.push_back({std::move(process), std::move(channel)});
  }

  void settle() {
    for (bool is_busy = true; is_busy;) {
      poller_.poll(pending_checkpoints_.idle() ? 0 : 1);
      for (Event& event : std::exchange(events_, {})) controller_.handle(std::move(event), {});
      Effects effects = controller_.take_effects();
      for (Fact& fact : effects.facts) {
        decode_facts(parse_json(to_json(encode_fact(std::move(fact)))),
                     [this](const Fact& stored) { replayed_.replay(stored); });
      }
      for (const Command& command : effects.commands) execute(command);
      is_busy = false;
      for (Worker& worker : workers_) {
        while (worker.channel->fill()) {
        }
        if (!worker.is_killed || std::exchange(worker.has_ended, true)) continue;
        worker.process->end({"was killed"});
        is_busy = true;
      }
      is_busy = is_busy || !events_.empty() || !pending_checkpoints_.idle();
    }
  }

  void execute(const Command& command) {
    std::visit(
        Overloaded{[this](const command::Reply& reply) { group_.reply(reply); },
                   [this](const command::KillTrial& /*kill*/) { group_.kill(); },
                   [this](const command::KeepSnapshot& keep) { pending_checkpoints_.keep(keep); },
                   [this](const command::DiscardCheckpoint& it) {
                     pending_checkpoints_.discard(it.handle);
                   },
                   [this](const command::WriteCheckpoint& write) {
                     parse_manifest(Manifest{.about = write.about}.encode(), "");
                     pending_checkpoints_.discard(write.handle);
                     events_.emplace_back(event::Written{0, checkpoint_name(write.checkpoint)});
                   },
                   [](const auto& /*other*/) {}},
        command);
  }

  MemoryFileSystem fs_;
  ExperimentDirectory directory_{fs_, "/run"};
  Store store_{fs_, system_clock(), "/run", {[] {}, [] {}}};
  Poller poller_;
  Console console_;
  DiskFullMonitor disk_monitor_{console_};
  BackgroundStore pending_checkpoints_{poller_, store_, kSnapshotCap};
  Controller controller_;
  Ledger replayed_;
  std::vector<Event> events_;
  std::vector<Worker> workers_;
  TrialGroup group_;
};

}  // namespace

// A message on each line. If any has "rank":0 or "rank":1, that goes to one of two workers and the
// others to both.
void worker(std::string_view input) {
  const std::size_t ranks = input.find(R"("rank":)") != std::string_view::npos ? 2 : 1;
  Attempt attempt(ranks);
  for (const std::string_view line : split(trim(input), '\n')) {
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      const bool is_for_other = line.find(text(R"("rank":{})", 1 - rank)) != std::string_view::npos;
      if (!is_for_other) attempt.send(rank, line);
    }
  }
  attempt.end();
}

}  // namespace waypost::fuzz
