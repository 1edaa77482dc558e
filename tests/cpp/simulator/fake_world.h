#pragma once

#include <map>
#include <set>

#include "experiment/owned_experiment.h"
#include "support/memory_filesystem.h"
#include "support/support.h"

namespace waypost {

// Settings for a seeded ASHA search, with `overrides` as JSON.
Value test_settings(std::string_view overrides = "{}");

// Runs the real controller, journal, store and recovery against fake workers, a filesystem in
// memory and a fake clock, in an order that a seed decides. A broken promise throws.
class FakeWorld {
 public:
  static constexpr std::size_t kSteps = 9;

  // Each chance is for one occasion. Some kills are power cuts. Faults cease after a while, and
  // then the search must end.
  struct Options {
    Value settings = test_settings();
    int slots = 1;
    bool tracked = true;
    double kill_chance = 0;   // Between two facts, or inside a commit or a deletion.
    double crash_chance = 0;  // A worker fails.
    double write_failure_chance = 0;
    double command_chance = 0;
    double drain_chance = 0;
    double copy_chance = 0;    // The search goes on in a copy that was taken while it ran.
    double damage_chance = 0;  // The journal is damaged or lost, and then repaired.
    double write_speed = 0.15;
    bool prints_facts = false;
  };

  FakeWorld(Options options, std::uint64_t seed) : options_(std::move(options)), random_(seed) {}

  void run();

  const ExperimentState& state() const { return *experiment_->state(); }
  // Each trial's status and lineage of configs and metrics, and its latest checkpoint.
  std::string outcome() const;
  std::size_t kills() const { return kills_; }
  std::size_t losses() const { return losses_; }
  std::size_t checkpoints_on_disk() const { return disk_.size(); }

 private:
  // A model's weights: a function of every config that trained it.
  struct Model {
    std::size_t step = 0;
    std::uint64_t weights = 0;

    double train(const Value& config);
  };
  enum class Phase : std::uint8_t { kReport, kSavePoint, kSnapshot, kEnd, kWaiting };
  struct Worker {
    Value config;
    Model model;
    std::size_t last_step = kSteps;
    std::size_t ranks = 1;
    Phase phase = Phase::kReport;
    Phase answered = Phase::kReport;  // What it waits for a reply to.
    bool told_to_leave = false;
    bool killed = false;
    bool cannot_restore = false;
  };
  using Key = std::pair<std::string, std::string>;  // Trial id and checkpoint name.

  // The controller and its journal: fake_world.cpp.
  void open();
  void end_process();
  void kill();
  bool deliver_effects();
  bool goes_on_after_ending();
  void send_command();
  Value random_command();

  // The store: fake_disk.cpp.
  void advance_write();
  void note_if_written(const command::WriteCheckpoint& write);
  void delete_checkpoint(const command::DeleteCheckpoint& deletion);
  void run_or_die(const std::function<void()>& change);
  Model load(const Key& key);
  void scan_disk(const std::string& trial);

  // Copies and damage: fake_losses.cpp.
  using Image = std::map<std::string, std::string>;  // The contents of each file, by path.
  Image take_image();
  void make_copy();
  void damage_journal();
  void open_after_loss();

  // The workers: fake_workers.cpp.
  void execute(const Command& command);
  void start_worker(const command::StartTrial& start);
  void answer(Worker& worker, const command::Reply& reply) const;
  void advance_worker(std::size_t trial);

  // The promises: fake_checks.cpp.
  static void require(bool holds, std::string_view promise);
  void check_step() const;
  void check_end() const;

  bool chance(double probability) { return random_.unit() < probability; }
  bool fault(double probability) {
    const bool strikes = faults_left_ > 0 && chance(probability);
    if (strikes) --faults_left_;
    return strikes;
  }
  // Each controller takes the last for dead, whether or not it is.
  static ProcessIdentity identity() { return {.boot_id = "boot", .pid = INT32_MAX}; }
  Now now() const { return {clock_.now, clock_.now}; }

  Options options_;
  Random random_;
  FakeClock clock_;
  int faults_left_ = 40;
  std::size_t kills_ = 0;
  std::size_t losses_ = 0;  // How many copies and repairs the search has gone on from.
  std::optional<Image> earlier_image_;
  bool drained_ = false;
  MemoryFileSystem fs_;
  ExperimentDirectory directory_{fs_, "/run"};
  std::unique_ptr<OwnedExperiment> experiment_;
  Controller* controller_ = nullptr;
  bool is_dead_ = false;  // The process has been killed, and can change no file.

  std::set<Key> disk_;  // The checkpoint directories, as last listed.
  std::optional<command::WriteCheckpoint> interrupted_write_;
  std::map<std::size_t, Worker> workers_;
  std::vector<command::WriteCheckpoint> writes_;
  std::map<std::uint64_t, Model> pending_checkpoints_;
  std::map<Key, Model> snapshots_;
  std::uint64_t next_handle_ = 0;

  std::vector<Value> commands_;            // By id.
  std::map<std::size_t, Value> answers_;   // Those that were acknowledged.
  std::optional<std::size_t> unanswered_;  // Its sender will try again.
  std::set<Key> pinned_;
  std::map<std::size_t, Value> first_configs_;  // By trial, as its first worker got it.
  std::map<std::pair<std::size_t, std::size_t>, std::string> newest_written_;  // By generation.
};

}  // namespace waypost
