#include "run/experiment.h"

#include "base/machine.h"
#include "run/inbox.h"
#include "run/recovery.h"

namespace waypost {
namespace {

constexpr double kTickSeconds = 0.02;

Now now() { return {to_whole_microseconds(system_clock().wall()), system_clock().steady()}; }

Resources machine_capacity(const Value& overrides, std::size_t real_gpus) {
  Value amounts =
      Value::Map{{"CPU", allowed_cpus()}, {"GPU", real_gpus}, {"memory", allowed_memory_bytes()}};
  for (const auto& [name, amount] : overrides.map()) amounts.set(name, amount);
  return Resources(amounts);
}

// Fake GPUs take turns on the real ones, so that no trial sees a device outside the allocation.
std::vector<std::string> gpu_names(const Resources& capacity,
                                   const std::vector<std::string>& real) {
  std::vector<std::string> names(
      static_cast<std::size_t>(capacity.units("GPU") / Resources::kUnit));
  for (std::size_t i = 0; i < names.size(); ++i) {
    names[i] = real.empty() ? std::to_string(i) : real[i % real.size()];
  }
  return names;
}

}  // namespace

Experiment::Experiment(ExperimentOptions options)
    : fs_(local_filesystem(), [this](const Error& error) { return room_.wait(error); }),
      directory_(fs_, options.path) {
  const std::vector<std::string> real_gpus = allowed_gpus();
  const Resources capacity = machine_capacity(options.capacity, real_gpus.size());
  check_settings(Settings(options.settings), capacity);
  options.agent.gpus = gpu_names(capacity, real_gpus);
  if (options.agent.snapshot_cap == 0) options.agent.snapshot_cap = BufferPool::default_cap();

  journal_ = directory_.claim(system_clock(), options.claim, options.resume, console_);
  journal_->keep_alive_in_background();
  // Recovery adopts only a checkpoint that a fact has named, so a commit needs the journal too.
  const auto make_durable = [this] { journal_->make_durable(); };
  store_ = std::make_unique<Store>(directory_.fs(), system_clock(), directory_.path(),
                                   Store::Guards{make_durable, make_durable});
  controller_ = std::make_unique<Controller>(capacity, std::move(options.hooks));
  journal_->replay([this](Value record) {
    decode_facts(std::move(record), [this](const Fact& fact) { controller_->replay(fact); });
  });

  const ExperimentState& state = controller_->state();
  Value settings =
      reconcile_settings(state.settings().source, state.amendments().space,
                         std::move(options.settings), Random(fresh_entropy()).seed32());
  settings.set("id", directory_.id());
  controller_->open({now().wall, host_name(), host_address(), std::move(settings)},
                    recover_store(directory_, *store_, state), options.choices, now());
  exit_deadline_s_ = state.settings().exit_deadline_s;
  options.agent.trial_timeout_s = state.settings().trial_timeout_s;
  room_.be_patient_until(INFINITY);
  progress_ = std::make_unique<Progress>(*controller_);
  thread_ =
      background_thread([this, agent = std::make_shared<AgentOptions>(std::move(options.agent))] {
        run(std::move(*agent));
      });
}

Experiment::~Experiment() { halt(); }

bool Experiment::wait(double seconds) {
  std::unique_lock lock(end_mutex_);
  return end_signal_.wait_for(lock, std::chrono::duration<double>(seconds),
                              [this] { return ended_; });
}

void Experiment::drain() {
  room_.be_patient_until(now().steady + exit_deadline_s_);
  poller_.post([this] {
    const std::scoped_lock lock(mutex_);
    controller_->drain(now());
  });
}

void Experiment::halt() {
  room_.be_patient_until(0);
  poller_.post([this] {
    const std::scoped_lock lock(mutex_);
    controller_->halt();
  });
}

Value Experiment::progress() {
  const std::scoped_lock lock(mutex_);
  Value report = progress_->take();
  if (!room_.problem().empty()) report.set("waiting", "the disk is full");
  console_.take(report);
  return report;
}

std::shared_ptr<const ExperimentState> Experiment::outcome() const {
  if (failure_) std::rethrow_exception(failure_);
  return controller_->shared_state();
}

void Experiment::run(AgentOptions agent) {
  try {
    NodeAgent executor(poller_, console_, room_, directory_, *store_, std::move(agent),
                       [this](Event event) { events_.push_back(std::move(event)); });
    run_loop(executor);
    {
      const std::scoped_lock lock(mutex_);
      controller_->close(now());
    }
    record_and_execute(executor);
    journal_->make_durable();
    store_->sweep();
  } catch (...) {
    failure_ = std::current_exception();
  }
  room_.be_patient_until(0);
  journal_.reset();
  const std::scoped_lock lock(end_mutex_);
  ended_ = true;
  end_signal_.notify_all();
}

void Experiment::run_loop(Executor& executor) {
  for (double next_tick = 0;;) {
    if (const double time = system_clock().steady(); time >= next_tick) {
      next_tick = time + kTickSeconds;
      tick(executor);
    }
    const bool has_more = decide();
    record_and_execute(executor);
    if (events_.empty() && controller_->is_done() && executor.idle()) return;
    poller_.poll(!has_more && events_.empty() ? kTickSeconds : 0);
  }
}

void Experiment::tick(Executor& executor) {
  const Now time = now();
  executor.tick(time.steady);
  disk_is_full_ = !room_.problem().empty();
  std::unique_lock lock(mutex_);
  controller_->tick(time);
  serve_inbox(directory_, *controller_, time, [&] {
    lock.unlock();
    record_and_execute(executor);
    journal_->make_durable();
    lock.lock();
  });
}

// True if the controller has more to do without a new event.
bool Experiment::decide() {
  const std::scoped_lock lock(mutex_);
  const Now time = now();
  for (Event& event : events_) controller_->handle(std::move(event), time);
  events_.clear();
  try {
    return !disk_is_full_ && controller_->start_trials(time);
  } catch (...) {
    // One of the user's hooks threw. What the trials have saved is still written.
    failure_ = std::current_exception();
    controller_->halt();
    return false;
  }
}

void Experiment::record_and_execute(Executor& executor) {
  std::unique_lock lock(mutex_);
  Effects effects = controller_->take_effects();
  for (const Fact& fact : effects.facts) progress_->note(fact);
  lock.unlock();
  for (Fact& fact : effects.facts) journal_->append(encode_fact(std::move(fact)));
  journal_->flush();
  for (std::string& notice : effects.notices) console_.notice(std::move(notice));
  for (Command& command : effects.commands) executor.execute(std::move(command));
}

}  // namespace waypost
