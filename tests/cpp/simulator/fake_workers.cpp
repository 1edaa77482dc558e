#include <bit>

#include "base/overloaded.h"
#include "simulator/fake_world.h"
#include "store/layout.h"

namespace waypost {

double FakeWorld::Model::train(const Value& config) {
  const double quality = config["quality"].number();
  weights = Random(weights).fork(std::bit_cast<std::uint64_t>(quality)).fork(++step).bits();
  return quality + Random(weights).unit() / 2;
}

void FakeWorld::execute(const Command& command) {
  std::visit(
      Overloaded{[&](const command::StartTrial& start) { start_worker(start); },
                 [&](const command::KeepSnapshot& keep) {
                   snapshots_[{keep.directory, checkpoint_name(keep.checkpoint)}] =
                       pending_checkpoints_.at(keep.pending.handle);
                 },
                 [&](const command::Reply& reply) { answer(workers_.at(reply.trial), reply); },
                 [&](const command::KillTrial& kill) {
                   workers_.at(kill.trial).killed = true;
                   workers_.at(kill.trial).phase = Phase::kEnd;
                 },
                 [&](const command::WriteCheckpoint& write) { writes_.push_back(write); },
                 [&](const command::DiscardCheckpoint& drop) {
                   require(pending_checkpoints_.erase(drop.handle) == 1,
                           "a pending checkpoint is discarded once");
                 },
                 [&](const command::DeleteCheckpoint& old) { delete_checkpoint(old); },
                 [](const command::RecordError&) {}},
      command);
}

void FakeWorld::start_worker(const command::StartTrial& start) {
  Worker worker{.config = start.config,
                .last_step = std::max(kSteps, start.extended_to.value_or(0)),
                .ranks = start.grant.ranks};
  first_configs_.try_emplace(start.trial, start.config);
  if (start.restore) {
    const bool is_unwritten = start.restore->name.empty();
    const Key key(start.restore->directory,
                  is_unwritten ? checkpoint_name(start.restore->checkpoint) : start.restore->name);
    require(is_unwritten ? start.from_memory && snapshots_.contains(key)
                         : disk_.contains(key) || losses_ > 0,
            "a resume point is there");
    worker.cannot_restore =
        error_of([&] { worker.model = is_unwritten ? snapshots_.at(key) : load(key); }).has_value();
    require(!worker.cannot_restore || losses_ > 0, "a resume point is sound");
  }
  if (worker.model.step >= worker.last_step) worker.phase = Phase::kEnd;
  require(workers_.emplace(start.trial, std::move(worker)).second, "a trial runs once at a time");
  std::size_t used = 0;
  for (const auto& [trial, each] : workers_) used += each.ranks;
  require(std::cmp_less_equal(used, options_.slots), "no slot is used twice");
}

void FakeWorld::answer(Worker& worker, const command::Reply& reply) const {
  if (worker.killed) return;
  if (reply.error) {
    worker.phase = Phase::kEnd;
    return;
  }
  if (options_.tracked && worker.answered == Phase::kReport) {
    worker.phase = Phase::kSavePoint;
    return;
  }
  // Like the real one, it goes by what it was told before it saved.
  if (worker.answered != Phase::kSnapshot)
    worker.told_to_leave = reply.decision != Decision::kContinue;
  const bool is_over = worker.told_to_leave || worker.model.step == worker.last_step;
  worker.phase = is_over ? Phase::kEnd : Phase::kReport;
  if (reply.save) worker.phase = Phase::kSnapshot;
}

void FakeWorld::advance_worker(std::size_t trial) {
  Worker& worker = workers_.at(trial);
  if (worker.cannot_restore) {
    workers_.erase(trial);
    controller_->handle(event::RestoreFailed{trial, "It is damaged."}, now());
    return;
  }
  const auto pending = [&] {
    pending_checkpoints_[++next_handle_] = worker.model;
    return PendingCheckpointRef{next_handle_, worker.model.step, true};
  };
  const bool crashes = !worker.killed && fault(options_.crash_chance);
  worker.answered = std::exchange(worker.phase, Phase::kWaiting);
  if (crashes || worker.answered == Phase::kEnd) {
    const Value error = crashes ? Value::Map{{"type", "Crash"}, {"message", ""}} : Value();
    const event::WorkerEnded ended{trial, error, worker.killed, !worker.told_to_leave};
    workers_.erase(trial);
    controller_->handle(ended, now());
  } else if (worker.answered == Phase::kReport) {
    const double score = worker.model.train(worker.config);
    controller_->handle(
        event::Reported{.trial = trial,
                        .metrics = Value::Map{{"score", score}, {"size", worker.config["quality"]}},
                        .seconds = 0.1 / static_cast<double>(worker.ranks),
                        .tracked = options_.tracked,
                        .pending = options_.tracked ? std::nullopt : std::optional(pending()),
                        .can_pause = worker.model.step != worker.last_step},
        now());
  } else if (worker.answered == Phase::kSavePoint) {
    using enum event::SavePoint::Kind;
    const std::size_t step = worker.model.step;
    controller_->handle(event::SavePoint{.trial = trial,
                                         .steps = step,
                                         .kind = step == worker.last_step ? kRequired : kOptional,
                                         .scored = true},
                        now());
  } else {
    controller_->handle(event::Snapshotted{trial, pending(), 0.01}, now());
  }
}

}  // namespace waypost
