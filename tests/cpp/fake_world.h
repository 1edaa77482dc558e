#pragma once

#include <map>
#include <set>

#include "control/controller.h"

namespace waypost {

// Settings for a seeded ASHA search, with `overrides` as JSON.
Value test_settings(std::string_view overrides = "{}");

// The real controller against fake workers and a fake disk, in an order that a seed decides.
// Facts pass through their stored form, and the controller can be killed between any two.
class FakeWorld {
 public:
  static constexpr std::size_t kSteps = 9;

  struct Options {
    Value settings = test_settings();
    int slots = 1;
    bool tracked = true;
    double kill_chance = 0;
    double crash_chance = 0;  // Of a worker.
    double write_failure_chance = 0;
  };

  FakeWorld(Options options, std::uint64_t seed) : options_(std::move(options)), random_(seed) {}

  // Runs the search to its end, checking at each step that nothing needed is deleted.
  void run();

  const ExperimentState& state() const { return controller_->state(); }
  // Each trial's config, status, metrics and best and latest checkpoint.
  std::string outcome() const;
  std::size_t kills() const { return kills_; }
  std::size_t checkpoints_on_disk() const { return disk_.size(); }

 private:
  enum class Phase : std::uint8_t { kReport, kSavePoint, kSnapshot, kEnd, kWaiting };
  struct Worker {
    double quality = 0;
    std::size_t step = 0;
    Phase phase = Phase::kReport;
    Phase answered = Phase::kReport;  // What it waits for a reply to.
  };
  using Key = std::pair<std::string, std::string>;  // Trial id and checkpoint name.

  void open();
  bool deliver_effects();
  void execute(const Command& command);
  void answer(Worker& worker, const command::Reply& reply) const;
  void advance_worker(std::size_t trial);
  void advance_write();
  void check_disk() const;
  bool chance(double probability) { return random_.unit() < probability; }
  Now now() const { return {time_, time_}; }

  Options options_;
  Random random_;
  double time_ = 0;
  std::size_t kills_ = 0;
  std::vector<std::string> journal_;
  std::map<Key, std::size_t> disk_;                    // The step that each checkpoint resumes at.
  std::map<std::string, std::string> newest_written_;  // By trial id.
  std::unique_ptr<Controller> controller_;
  std::map<std::size_t, Worker> workers_;
  std::vector<command::WriteCheckpoint> writes_;
  std::set<std::uint64_t> drafts_;
  std::uint64_t next_draft_ = 0;
};

}  // namespace waypost
