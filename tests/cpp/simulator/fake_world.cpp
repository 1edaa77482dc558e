#include "simulator/fake_world.h"

#include <iostream>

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
  pending_checkpoints_.clear();
  snapshots_.clear();
  drained_ = false;
  Console console;
  const std::unique_ptr<OwnedExperiment> replaced = std::exchange(
      experiment_,
      std::make_unique<OwnedExperiment>(
          directory_, clock_, directory_.claim(clock_, {identity()}, IfExists::kResume, console)));
  const bool was_opened = state().opened();
  options_.settings.set("id", directory_.id());
  const ControllerOptions options{
      .opened = {.time = clock_.now, .settings = options_.settings},
      .pool = ResourcePool(Resources(Value::Map{{"CPU", options_.slots}}))};
  controller_ = &experiment_->open({.controller = options}, now());
  disk_.clear();
  for (const std::string& trial : fs_.list(directory_.trial_path(""))) scan_disk(trial);
  if (const auto write = std::exchange(interrupted_write_, std::nullopt)) note_if_written(*write);
  if (!replaced || !was_opened) return;
  // The last controller was only slow, and writes on. Nothing of that may count.
  experiment_->append({fact::Amended()});
  experiment_->journal().make_durable();
  replaced->append({fact::Created{SIZE_MAX / 2}});
  require(error_of([&] { replaced->journal().make_durable(); }).has_value(), "one owner at a time");
}

void FakeWorld::end_process() {
  fs_.before_change = [](std::string_view call, const std::string& path) -> bool {
    fail_storage(call, path, ECANCELED);
  };
  experiment_.reset();
  fs_.before_change = nullptr;
  is_dead_ = false;
}

void FakeWorld::kill() {
  ++kills_;
  if (is_dead_ || chance(0.85)) {
    end_process();
    if (chance(0.4)) {
      fs_.cut_power(chance(0.5));
      earlier_image_.reset();  // It may have facts that the power cut has taken back.
    }
  }
  if (options_.prints_facts) std::cout << "-- killed\n";
  open();
}

void FakeWorld::run() {
  open();
  for (std::size_t turn = 0; turn < 200'000; ++turn) {
    clock_.now += random_.unit() / 10;
    if (unanswered_ || fault(options_.command_chance)) send_command();
    if (fault(options_.drain_chance)) {
      controller_->drain(now());
      drained_ = true;
    }
    controller_->tick(now());
    while (controller_->start_trials(now())) {
    }
    if (!deliver_effects()) {
      kill();
      continue;
    }
    check_step();
    if (options_.copy_chance > 0 && fault(options_.copy_chance)) {
      make_copy();
      continue;
    }
    if (options_.damage_chance > 0 && fault(options_.damage_chance)) {
      damage_journal();
      continue;
    }
    if (controller_->is_done()) {
      if (goes_on_after_ending()) continue;
      check_end();
      return;
    }
    std::vector<std::size_t> runnable;
    for (const auto& [trial, worker] : workers_) {
      if (worker.phase != Phase::kWaiting) runnable.push_back(trial);
    }
    if (!writes_.empty() && (runnable.empty() || chance(options_.write_speed))) {
      advance_write();
      if (is_dead_) kill();
    } else if (!runnable.empty()) {
      advance_worker(runnable[random_.below(runnable.size())]);
    } else {
      require(workers_.empty() && controller_->waiting_reason() == "paused by hand",
              "no silent wait");
      clock_.now += 5;
    }
  }
  require(false, "the search ends");
}

// Returns false if the controller was killed on the way.
bool FakeWorld::deliver_effects() {
  Effects effects = controller_->take_effects();
  std::vector<Fact>& facts = effects.facts;
  const auto lost =
      std::ranges::find_if(facts, [&](const Fact&) { return fault(options_.kill_chance); });
  const bool is_killed = lost != facts.end() || fault(options_.kill_chance);
  facts.erase(lost, facts.end());
  if (options_.prints_facts) {
    for (const Fact& fact : facts) std::cout << to_json(encode_fact(fact)) << '\n';
  }
  experiment_->append(std::move(facts));
  if (is_killed) return false;
  for (const std::string& notice : effects.notices) {
    const bool may_lose =
        losses_ > 0 || options_.command_chance > 0 || options_.settings["max_failures"] != -1;
    require(may_lose || notice.find("is lost") == std::string::npos, "a donor's state is there");
  }
  for (const Command& command : effects.commands) {
    execute(command);
    if (is_dead_) return false;
  }
  if (!unanswered_) return true;
  experiment_->journal().make_durable();
  const std::size_t id = *std::exchange(unanswered_, std::nullopt);
  const Value* answer = state().answer_to(std::to_string(id));
  if (answer != nullptr && answers_.emplace(id, *answer).second && commands_[id]["verb"] == "pin") {
    // A repeated command may name a checkpoint that a copy lacks.
    const Key key(commands_[id]["trial"].string(), answer->string());
    if (losses_ == 0 || disk_.contains(key)) pinned_.insert(key);
  }
  return true;
}

// As a user would: run it again after a signal, and release what was paused by hand.
bool FakeWorld::goes_on_after_ending() {
  require(pending_checkpoints_.empty(), "every snapshot is written or discarded");
  const bool is_held = state().amendments().admitting == Value(false) ||
                       std::ranges::any_of(state().trials(), [](const Trial& trial) {
                         return trial.held && !trial.ended();
                       });
  if (is_held) {
    unanswered_ = commands_.size();
    commands_.emplace_back(Value::Map{{"verb", "resume"}});
  }
  if (!drained_) return is_held;
  experiment_.reset();
  open();
  return true;
}

void FakeWorld::send_command() {
  if (!unanswered_ && !commands_.empty() && chance(0.2)) {
    unanswered_ = random_.below(commands_.size());
  } else if (!unanswered_) {
    unanswered_ = commands_.size();
    commands_.push_back(random_command());
  }
  const std::size_t trials = state().trials().size();
  Value answer;
  const std::optional<Error> refusal = error_of([&] {
    answer =
        controller_->apply_command(std::to_string(*unanswered_), commands_[*unanswered_], now());
  });
  require(!refusal || refusal->kind() == ErrorKind::kInvalid, refusal ? refusal->what() : "");
  if (const auto earlier = answers_.find(*unanswered_); earlier != answers_.end()) {
    require(answer == earlier->second && state().trials().size() == trials, "a command acts once");
  }
}

Value FakeWorld::random_command() {
  constexpr auto kVerbs =
      std::to_array<std::string_view>({"pause", "pause", "resume", "resume", "stop", "retry",
                                       "clone", "extend", "pin", "gc", "rescale", "rescale"});
  Value command = Value::Map{{"verb", kVerbs[random_.below(kVerbs.size())]}};
  const std::size_t count = state().trials().size();
  const std::string id = count > 0 ? state().trial(random_.below(count)).id : "none";
  command.set("trial", id);
  if (chance(0.9)) command.set("trials", Value::List{id});
  command.set("config", Value::Map{{"quality", random_.unit()}});
  if (chance(0.8)) command.set("workers", random_.below(5));
  command.set("from_scratch", chance(0.3));
  if (chance(0.6)) command.set("iterations", 2 + random_.below(kSteps + 3));
  if (chance(0.3)) command.set("num_samples", 4 + random_.below(8));
  if (chance(0.5)) command.set("checkpoints", Value::Map{{"experiment_num_to_keep", 1}});
  return command;
}

}  // namespace waypost
