#include "fake_world.h"

#include "base/overloaded.h"
#include "control/ranking.h"
#include "store/store.h"
#include "support.h"

namespace waypost {

Value test_settings(std::string_view overrides) {
  Value settings = parse_json(R"({
    "trainable": "train", "metric": "score", "mode": "max", "seed": 5, "num_samples": 12,
    "max_failures": 0, "resources": {"CPU": 1},
    "space": {"quality": {"$sample": {"kind": "uniform", "lower": 0, "upper": 1}}},
    "scheduler": {"kind": "asha", "time_attr": "training_iteration", "max_t": 20,
                  "grace_period": 1, "reduction_factor": 2, "brackets": 2,
                  "stop_last_trials": true}})");
  const Value changes = parse_json(overrides);
  for (const auto& [key, value] : changes.map()) settings.set(key, value);
  return settings;
}

void FakeWorld::open() {
  workers_.clear();
  writes_.clear();
  drafts_.clear();
  controller_ =
      std::make_unique<Controller>(Resources(Value::Map{{"CPU", options_.slots}}), SearchHooks());
  for (const std::string& line : journal_) controller_->replay(decode_fact(parse_json(line)));
  std::vector<fact::Committed> recovered;
  for (const Trial& trial : state().trials()) {
    for (const std::string& name : trial.deleted_names) disk_.erase({trial.id, name});
    if (!trial.has_unwritten()) continue;
    const std::size_t id = trial.checkpoints[committed_count(trial)].id;
    if (disk_.contains({trial.id, checkpoint_name(id)})) {
      recovered.push_back({trial.index, id, checkpoint_name(id), {.own_bytes = 10}});
    }
  }
  controller_->open({.settings = options_.settings}, recovered, {});
}

void FakeWorld::run() {
  open();
  for (std::size_t turn = 0; turn < 1'000'000; ++turn) {
    time_ += random_.unit() / 10;
    controller_->start_trials(now());
    if (!deliver_effects()) {
      ++kills_;
      open();
      continue;
    }
    check_disk();
    if (controller_->is_done()) {
      EXPECT_THAT(drafts_, IsEmpty());
      return;
    }
    std::vector<std::size_t> runnable;
    for (const auto& [trial, worker] : workers_) {
      if (worker.phase != Phase::kWaiting) runnable.push_back(trial);
    }
    ASSERT_FALSE(runnable.empty() && writes_.empty()) << "The search is stuck.";
    if (runnable.empty() || (!writes_.empty() && chance(0.15))) {
      advance_write();
    } else {
      advance_worker(runnable[random_.below(runnable.size())]);
    }
  }
  FAIL() << "The search does not end.";
}

// False if the controller was killed on the way.
bool FakeWorld::deliver_effects() {
  Effects effects = controller_->take_effects();
  for (Fact& fact : effects.facts) {
    if (chance(options_.kill_chance)) return false;
    journal_.push_back(to_json(encode_fact(std::move(fact))));
  }
  if (chance(options_.kill_chance)) return false;
  for (const Command& command : effects.commands) execute(command);
  return true;
}

void FakeWorld::execute(const Command& command) {
  std::visit(
      Overloaded{
          [&](const command::StartTrial& start) {
            const std::size_t step =
                start.checkpoint.empty() ? 0 : disk_.at({start.id, start.checkpoint});
            workers_[start.trial] = {start.config["quality"].number(), step,
                                     step < kSteps ? Phase::kReport : Phase::kEnd};
            EXPECT_LE(workers_.size(), options_.slots);
          },
          [&](const command::Reply& reply) { answer(workers_.at(reply.trial), reply); },
          [&](const command::KillTrial& kill) { workers_.at(kill.trial).phase = Phase::kEnd; },
          [&](const command::WriteCheckpoint& write) { writes_.push_back(write); },
          [&](const command::DiscardDraft& drop) { EXPECT_EQ(drafts_.erase(drop.draft), 1); },
          [&](const command::DeleteCheckpoint& old) { disk_.erase({old.id, old.name}); },
          [](const command::RecordError&) {}},
      command);
}

void FakeWorld::answer(Worker& worker, const command::Reply& reply) const {
  if (reply.error) {
    worker.phase = Phase::kEnd;
  } else if (options_.tracked && worker.answered == Phase::kReport) {
    worker.phase = Phase::kSavePoint;
  } else if (reply.save) {
    worker.phase = Phase::kSnapshot;
  } else {
    const bool over = reply.decision == Decision::kStop || worker.step == kSteps;
    worker.phase = over ? Phase::kEnd : Phase::kReport;
  }
}

void FakeWorld::advance_worker(std::size_t trial) {
  Worker& worker = workers_.at(trial);
  const auto offer = [&] { return Offer{*drafts_.insert(++next_draft_).first, worker.step}; };
  const bool crashes = chance(options_.crash_chance);
  worker.answered = std::exchange(worker.phase, Phase::kWaiting);
  if (crashes || worker.answered == Phase::kEnd) {
    workers_.erase(trial);
    const Value error = crashes ? Value::Map{{"type", "Crash"}, {"message", ""}} : Value();
    controller_->handle(event::WorkerEnded{trial, error}, now());
  } else if (worker.answered == Phase::kReport) {
    const double score = worker.quality + Random(trial).fork(++worker.step).unit() / 2;
    controller_->handle(
        event::Reported{.trial = trial,
                        .metrics = Value::Map{{"score", score}},
                        .tracked = options_.tracked,
                        .offer = options_.tracked ? std::nullopt : std::optional(offer())},
        now());
  } else if (worker.answered == Phase::kSavePoint) {
    controller_->handle(event::SavePoint{trial, worker.step, true, worker.step == kSteps}, now());
  } else {
    controller_->handle(event::Snapshotted{trial, offer(), 0.01}, now());
  }
}

void FakeWorld::advance_write() {
  const auto picked = writes_.begin() + static_cast<std::ptrdiff_t>(random_.below(writes_.size()));
  const command::WriteCheckpoint write = std::move(*picked);
  writes_.erase(picked);
  EXPECT_EQ(drafts_.erase(write.draft), 1);
  if (chance(options_.write_failure_chance)) {
    controller_->handle(event::WriteFailed{write.trial, "No space."}, now());
    return;
  }
  const std::string name = checkpoint_name(write.checkpoint);
  EXPECT_EQ(write.about["cursor"], write.about["iteration"]);
  EXPECT_TRUE(disk_.emplace(Key(write.id, name), write.about["cursor"].count()).second);
  newest_written_[write.id] = name;
  controller_->handle(event::Written{write.trial, name, {.own_bytes = 10}, 0.05}, now());
}

void FakeWorld::check_disk() const {
  for (const Trial& trial : state().trials()) {
    for (const TrialCheckpoint& checkpoint : trial.checkpoints) {
      ASSERT_TRUE(!checkpoint.committed() || disk_.contains({trial.id, checkpoint.name}));
    }
    const auto newest = newest_written_.find(trial.id);
    if (trial.status != TrialStatus::kTerminated && newest != newest_written_.end()) {
      ASSERT_TRUE(disk_.contains(*newest)) << "A resume point was deleted.";
    }
  }
}

std::string FakeWorld::outcome() const {
  std::string lines;
  for (const Trial& trial : state().trials()) {
    lines += text("{} {} {}", trial.id, to_json(trial.config), status_name(trial.status));
    for (const TrialResult& result : trial.history) lines += " " + to_json(result.metrics["score"]);
    // The runners-up come from periodic saves, which follow the clock.
    lines += text(" best@{}", best_checkpoints(state().settings(), trial).back()->iteration);
    const TrialCheckpoint* latest = trial.resume_point();
    lines += text(" latest@{}\n", latest != nullptr ? latest->iteration : 0);
  }
  return lines;
}

}  // namespace waypost
