// The engine with its real threads, processes and disk, which is what ThreadSanitizer needs to see.
#include <fcntl.h>

#include <cstdlib>
#include <filesystem>
#include <thread>

#include "cluster/agent_server.h"
#include "cluster/cluster_executor.h"
#include "driver/driver.h"
#include "driver/local_executor.h"
#include "manager/manager.h"
#include "simulator/fake_world.h"
#include "support/service_store.h"
#include "support/store_support.h"
#include "support/tiny_worker.h"

namespace waypost {
namespace {

class RealThreads : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(::mkdtemp(root.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(root); }

  static TemplateProgram tiny_program() {
    TemplateProgram program{
        .command = {std::filesystem::read_symlink("/proc/self/exe"), std::string(kTemplateFlag)},
        .payload = Descriptor(::open("/dev/null", O_RDONLY | O_CLOEXEC))};
    if (const char* emulator = std::getenv("WAYPOST_EMULATOR")) {
      program.command.insert(program.command.begin(), emulator);
    }
    for (char** each = environ; *each != nullptr; ++each) program.environment.emplace_back(*each);
    return program;
  }

  // Trials pause and are cloned, and retention deletes beside the writes.
  ExperimentOptions population(ExecutorSpec executor_spec) const {
    Value settings = test_settings(R"({
        "num_samples": 4, "checkpoints": {"num_to_keep": 2}, "sync_period_s": 0.05,
        "scheduler": {"kind": "pbt", "synch": true, "time_attr": "training_iteration",
            "perturbation_interval": 2, "burn_in_period": 0, "quantile_fraction": 0.5,
            "resample_probability": 0.25, "perturbation_factors": [1.2, 0.8],
            "hyperparam_mutations": {"quality": [0.1, 0.5, 0.9]}}})");
    return {.path = root + "/run",
            .settings = std::move(settings),
            .executor_spec = std::move(executor_spec)};
  }

  void run_to_the_end(ExperimentOptions options) const {
    Driver experiment(std::move(options));
    experiment.start();
    while (!experiment.wait(0.005)) experiment.progress();
    const std::shared_ptr<const ExperimentState> state = experiment.outcome();
    ASSERT_EQ(state->trials().size(), 4);
    for (const Trial& trial : state->trials()) {
      ASSERT_EQ(trial.status, TrialStatus::kTerminated) << to_json(trial.error);
      EXPECT_EQ(trial.history.back().metrics["steps"], Value(kTinySteps));
      const std::string path = text("{}/run/trials/{}/", root, trial.directory);
      EXPECT_EQ(load_tensors(fs, path + trial.checkpoints.back().name)[0][0], kTinySteps);
      EXPECT_THAT(contents_of(fs, path + "result.json"), HasSubstr(R"("steps": 6)"));
      EXPECT_THAT(contents_of(fs, path + "stdout"), HasSubstr("step 1"));
    }
  }

  static ExecutorSpec two_cpus() {
    return local_executor_spec(Machine(Value::Map{{"CPU", 2}}), tiny_program());
  }

  FileSystem& fs = local_filesystem();
  std::string root = testing::TempDir() + "waypost-XXXXXX";
};

TEST_F(RealThreads, ASearchIsDrainedAndResumedWithHooks) {
  {
    Driver first(population(two_cpus()));
    first.start();
    while (!first.wait(0.005) && first.progress()["output"].list().empty()) {
    }
    first.drain();
    while (!first.wait(1)) {
    }
  }
  ExperimentOptions options = population(two_cpus());
  options.existing = IfExists::kResume;
  std::size_t judged = 0;
  options.hooks.decide = [&](const Value& /*request*/) {
    ++judged;
    return Value();
  };
  run_to_the_end(std::move(options));
  EXPECT_GT(judged, 0);
}

TEST_F(RealThreads, ASearchRunsOnNodesWithAndWithoutItsDirectory) {
  auto [ours, theirs] = socket_pair();
  Channel provider(std::move(ours));
  ExperimentOptions options =
      population(cluster_executor_spec(std::move(theirs), Placing::kByController));
  std::vector<std::jthread> nodes;
  for (const bool is_shared : {true, false}) {
    auto [near, far] = socket_pair();
    provider.send(Value::Map{{"op", "agent"},
                             {"descriptor", near.release()},
                             {"node", text("{}", is_shared)},
                             {"host", "here"},
                             {"address", "127.0.0.1"},
                             {"gpus", Value::List()},
                             {"resources", Value::Map{{"CPU", 1}}}});
    AgentServer::Options agent{.input = Descriptor::duplicate(far.get()),
                               .output = Descriptor::duplicate(far.get()),
                               .settings = AgentSettings::parse(options.settings),
                               .path = is_shared ? options.path : root + "/cache",
                               .is_shared = is_shared,
                               .agent = {tiny_program()}};
    nodes.emplace_back(
        [agent = std::move(agent)]() mutable { AgentServer(std::move(agent)).run(); });
  }
  const std::jthread listener([&] {
    while (provider.receive()) {
    }
  });
  run_to_the_end(std::move(options));
  EXPECT_THAT(fs.list(root + "/cache/trials"), testing::Not(IsEmpty()));
}

TEST_F(RealThreads, AnEarlierAttemptsWriteLeavesTheLeaseOfTheNextOne) {
  Poller poller;
  Console console;
  DiskFullMonitor disk_monitor(console);
  Service service;  // Only a bucket's cache has such leases.
  const ExperimentDirectory cache(
      fs, root,
      std::make_shared<Bucket>(std::make_unique<ServiceStore>(service, system_clock()),
                               system_clock(), root, "s3://none"));
  Store store(fs, system_clock(), root, {[] {}, [] {}});
  store.sweep();
  make_directories(fs, cache.trial_path("clone"));
  make_directories(fs, cache.trial_path("donor"));
  BufferPool pool(1U << 24U);
  const Bytes model({1000});
  const std::string name =
      store.commit(model.snapshot(pool), cache.trial_path("donor"), 0, {}).name;
  const std::string donors = join_path(cache.trial_path("donor"), name);

  NodeAgent agent(poller, console, disk_monitor, cache, store,
                  AgentSettings::parse(population(two_cpus()).settings), {tiny_program()});
  const auto write = [&](std::size_t checkpoint, std::uint64_t handle) {
    agent.write(
        {.directory = "clone", .checkpoint = checkpoint, .handle = handle},
        [](const Event& event) { EXPECT_TRUE(std::holds_alternative<event::Written>(event)); });
    while (!agent.idle()) poller.poll(0.01);
  };
  const std::uint64_t earlier = agent.store().add(model.snapshot(pool));
  agent.prepare(
      {.restore = command::Restore{"donor", 0, name}}, {},
      [](const std::optional<Event>& failure, const auto& /*from*/) { EXPECT_FALSE(failure); });
  write(0, earlier);
  EXPECT_FALSE(store.remove(donors));
  write(1, agent.store().add(model.snapshot(pool)));
  EXPECT_TRUE(store.remove(donors));
}

TEST_F(RealThreads, AManagerSavesForSeveralThreadsWhileTheyRead) {
  constexpr std::size_t kSavers = 3;
  constexpr std::size_t kEach = 6;
  Manager manager(fs, system_clock(), root, {.settings = Value::Map{{"num_to_keep", 2}}});
  const Manager::OnWait patiently = [](const std::string& /*reason*/) {};
  parallel_for(kSavers, kSavers, [&](std::size_t saver) {
    for (std::size_t turn = 0; turn < kEach; ++turn) {
      const Bytes model({1000, 200'000, 200'000}, saver * kEach + turn);
      manager.save({.state = model.state}, {}, Manager::Storage::kPersistent, patiently);
      const auto chosen = manager.store().choose(ManagedStore::Order::kNewest, 2);
      if (chosen) {
        EXPECT_EQ(load_tensors(fs, chosen->path)[1], model.tensors[1]);
      }
    }
  });
  manager.wait(patiently);
  EXPECT_EQ(manager.store().entries().back().id, kSavers * kEach - 1);
  EXPECT_THAT(manager.store().take_notices(), IsEmpty());
}

TEST_F(RealThreads, AJournalIsSyncedWhileItGrows) {
  MemoryFileSystem disk;
  // Relaxed, so that the test adds no ordering that the journal lacks.
  std::atomic<int> syncs = 0;
  disk.before_change = [&, own = std::this_thread::get_id()](std::string_view /*call*/,
                                                             const std::string& path) {
    if (std::this_thread::get_id() != own && path.ends_with(".jsonl"))
      syncs.fetch_add(1, std::memory_order_relaxed);
    return true;
  };
  std::size_t appended = 0;
  {
    Journal journal(disk, system_clock(), "/journal", {});
    journal.keep_alive_in_background();
    journal.replay([](const Value& /*fact*/) {});
    for (; syncs.load(std::memory_order_relaxed) < 2; system_clock().sleep(0.002)) {
      journal.append(Value::Map{{"n", appended++}});
      journal.flush();
    }
    journal.make_durable();
  }
  disk.cut_power();
  std::size_t read = 0;
  replay_journal(disk, "/journal", [&](const Value& fact) { EXPECT_EQ(fact["n"], Value(read++)); });
  EXPECT_EQ(read, appended);
}

}  // namespace
}  // namespace waypost
