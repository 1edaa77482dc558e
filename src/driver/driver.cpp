#include "driver/driver.h"

#include <algorithm>

#include "base/paths.h"
#include "experiment/inbox.h"
#include "os/machine.h"
#include "state/reconcile_settings.h"

namespace waypost {
namespace {

constexpr double kTickSeconds = 0.02;
constexpr double kReserveSeconds = 1;
constexpr double kLockRetrySeconds = 200e-6;

Now now() { return {to_whole_microseconds(system_clock().wall()), system_clock().steady()}; }

}  // namespace

Driver::Driver(ExperimentOptions options)
    : reserve_(local_filesystem(), options.path),
      on_opening_wait_(options.claim.on_wait),
      fs_(local_filesystem(), [this](const Error& error) { return wait_for_room(error); }),
      records_fs_(local_filesystem(),
                  [this](const Error& error) { return wait_for_room_for_records(error); }),
      directory_(fs_, options.path, options.bucket) {
  directory_.write_records_through(records_fs_);
  check_settings(Settings::parse(options.settings), options.executor_spec.pool);
  if (options.bucket)
    options.bucket->set_timeout(AgentSettings::parse(options.settings).sync.timeout_s);
  std::unique_ptr<Journal> journal =
      directory_.claim(system_clock(), options.claim, options.existing, console_);
  journal->keep_alive_in_background();
  experiment_.emplace(directory_, system_clock(), std::move(journal), options.cache_bytes);
  std::set<std::string> in_bucket = pull_from_bucket(options);
  SearchHooks& hooks = options.hooks;
  for (Hook* hook : {&hooks.compute_config, &hooks.resources_for, &hooks.explore, &hooks.suggest,
                     &hooks.name_trial, &hooks.decide, &hooks.choose, &hooks.resize}) {
    *hook = caller_thread_.delegate(std::move(*hook));
  }

  const ExperimentState& state = *experiment_->state();
  Random entropy(fresh_entropy());
  Value settings = reconcile_settings(state, std::move(options.settings),
                                      {.experiment_id = directory_.id().value_or(""),
                                       .seed = options.fresh_seed.value_or(entropy.seed32()),
                                       .id_seed = entropy.seed32()});
  if (options.prepare) options.prepare(settings);
  Ledger::Watcher watcher = start_observers(options);
  controller_ = &experiment_->open(
      {.controller = {.opened = {now().wall, host_name(), host_address(), std::move(settings)},
                      .pool = options.executor_spec.pool,
                      .hooks = std::move(hooks),
                      .choices = options.choices,
                      .silenced = std::move(options.silenced),
                      .background = std::bind_front(&Driver::run_in_background, this)},
       .watcher = std::move(watcher),
       .in_bucket = std::move(in_bucket)},
      now());
  exit_deadline_s_ = state.settings().exit_deadline_s;
  disk_monitor_.retry_until(INFINITY);
  opening_thread_ = std::thread::id();
  progress_ = std::make_unique<Progress>(*controller_);
  executor_spec_ = std::move(options.executor_spec);
}

void Driver::start() {
  thread_ = background_thread([this, spec = std::move(executor_spec_)] { run(spec); });
}

Driver::~Driver() {
  caller_thread_.abandon();
  halt();
}

bool Driver::wait_for_room(const Error& error) {
  if (opening_thread_ != std::this_thread::get_id()) return disk_monitor_.wait(error);
  // The hooks write files too, and do not retry, so the whole reserve goes.
  bool has_freed = false;
  while (reserve_.spend()) has_freed = true;
  if (has_freed) return true;
  if (!on_opening_wait_) return false;
  on_opening_wait_(
      text("The search waits until the disk that holds {} has room.", directory_.path()));
  system_clock().sleep(kDiskFullRetrySeconds);
  return true;
}

// Ordinary results must not use up the reserve, or the command that frees space would find none.
bool Driver::wait_for_room_for_records(const Error& error) {
  const bool is_urgent =
      opening_thread_ != std::this_thread::get_id() &&
      (!has_journaled_opening_ || !disk_monitor_.is_retrying() || has_commands(directory_));
  return (is_urgent && reserve_.spend()) || wait_for_room(error);
}

void Driver::tend_disk(Now time) {
  disk_is_full_ = !disk_monitor_.problem().empty();
  const ExperimentState& state = controller_->state();
  if (directory_.bucket() == nullptr && (disk_is_full_ || time.steady >= reserve_due_at_) &&
      !has_commands(directory_)) {
    reserve_.fill(state);
    reserve_due_at_ = time.steady + kReserveSeconds;
  }
  // A search that the user has stopped does not wait for room beyond the exit deadline.
  if (!disk_is_full_ || gives_up_on_disk_ || state.amendments().admitting != Value(false)) return;
  gives_up_on_disk_ = std::ranges::all_of(state.trials(), [](const Trial& trial) {
    return trial.ended() || trial.stop_iteration || trial.status == TrialStatus::kSaving;
  });
  if (gives_up_on_disk_) drain();
}

// Returns the cache paths of the checkpoints that the bucket has.
std::set<std::string> Driver::pull_from_bucket(const ExperimentOptions& options) {
  if (!options.bucket) return {};
  return bucket_sync_.emplace(directory_, console_, AgentSettings::parse(options.settings).sync)
      .pull();
}

// Makes the callbacks and the result files, and returns the watcher that feeds them new facts.
Ledger::Watcher Driver::start_observers(const ExperimentOptions& options) {
  if (options.listen) {
    callbacks_.emplace(caller_thread_.delegate(options.listen));
    if (experiment_->state()->opened()) callbacks_->replay(directory_, options.listen);
  }
  if (options.writes_result_files) {
    result_files_.emplace(directory_, *experiment_->state(), mutex_, console_);
  }
  return [this](const ExperimentState& state, const Fact& fact, bool is_first_report) {
    if (callbacks_) callbacks_->note(state, fact, is_first_report);
    if (result_files_) result_files_->note(fact);
    if (bucket_sync_) bucket_sync_->note(state, fact);
  };
}

void Driver::drain() {
  const Now asked = now();
  disk_monitor_.retry_until(asked.steady + exit_deadline_s_);
  if (Bucket* bucket = directory_.bucket()) bucket->set_deadline(asked.steady + exit_deadline_s_);
  poller_.post([this, asked] {
    const std::scoped_lock lock(mutex_);
    controller_->drain(asked);
  });
}

void Driver::halt() {
  if (directory_.bucket() != nullptr) directory_.bucket()->cancel_retries();
  disk_monitor_.retry_until(0);
  poller_.post([this] {
    const std::scoped_lock lock(mutex_);
    controller_->halt();
  });
}

Value Driver::progress() {
  // The engine may hold the lock while it waits for this very thread to run a hook.
  std::unique_lock lock(mutex_, std::defer_lock);
  while (!lock.try_lock()) caller_thread_.serve(kLockRetrySeconds);
  Value report = progress_->take();
  if (!executor_waiting_reason_.empty()) report.set("waiting", executor_waiting_reason_);
  if (!disk_monitor_.problem().empty()) report.set("waiting", "the disk is full");
  console_.take(report);
  return report;
}

std::shared_ptr<const ExperimentState> Driver::outcome() const {
  if (failure_) std::rethrow_exception(failure_);
  return experiment_->state();
}

void Driver::run(const ExecutorSpec& executor_spec) {
  try {
    // Until now nothing showed the console, so the bucket has told of outages in its own way.
    if (Bucket* bucket = directory_.bucket())
      bucket->on_outage([this](const std::string& message) { console_.notice(message); });
    if (result_files_) result_files_->start();
    if (bucket_sync_) bucket_sync_->start();
    const std::unique_ptr<Executor> owned =
        executor_spec.make_executor({poller_, console_, disk_monitor_, directory_,
                                     experiment_->store(), controller_->state().settings(),
                                     [this](Event event) { events_.push_back(std::move(event)); },
                                     [this](const std::function<void(ResourcePool&)>& change) {
                                       const std::scoped_lock lock(mutex_);
                                       controller_->change_pool(change);
                                     },
                                     [this] { experiment_->journal().make_durable(); }});
    Executor& executor = *owned;
    run_loop(executor);
    {
      const std::scoped_lock lock(mutex_);
      // The stopped trials could not save, and end with the checkpoints that they have.
      if (gives_up_on_disk_) {
        controller_->apply_command(text("{:016x}", fresh_entropy()), Value::Map{{"verb", "stop"}},
                                   now());
      }
      controller_->close(now());
    }
    record_and_execute(executor);
    experiment_->journal().make_durable();
    experiment_->store().sweep();
    for (executor.wind_down(); !executor.has_wound_down();) poller_.poll(kTickSeconds);
  } catch (...) {
    failure_ = std::current_exception();
  }
  disk_monitor_.retry_until(0);
  if (result_files_) result_files_->finish();
  if (bucket_sync_ && failure_) directory_.bucket()->cancel_retries();
  if (bucket_sync_ && !error_of([this] { experiment_->journal().check_owned(); }))
    bucket_sync_->finish();
  experiment_->release();
  caller_thread_.end();
}

void Driver::run_loop(Executor& executor) {
  record_and_execute(executor);
  has_journaled_opening_ = true;
  for (double next_tick = 0;;) {
    if (const double time = system_clock().steady(); time >= next_tick) {
      next_tick = time + kTickSeconds;
      tick(executor);
    }
    handle_events(executor);
    const bool has_more = start_trials();
    record_and_execute(executor);
    if (events_.empty() && controller_->is_done() && executor.idle()) return;
    poller_.poll(!has_more && events_.empty() ? kTickSeconds : 0);
  }
}

void Driver::tick(Executor& executor) {
  const Now time = now();
  std::unique_lock lock(mutex_);
  const Shortage shortage = controller_->shortage();
  lock.unlock();
  try {
    executor.tick(time.steady, shortage);
  } catch (const Error&) {
    halt_on_exception();
  }
  tend_disk(time);
  lock.lock();
  executor_waiting_reason_ = executor.waiting_reason();
  controller_->tick(time);
  // While a trial trains, nobody is waiting for the uploads.
  if (Bucket* bucket = directory_.bucket();
      bucket != nullptr && controller_->state().count(TrialStatus::kRunning) == 0) {
    if (std::string notice = bucket->uploads().notice_of_wait(); !notice.empty())
      console_.notice(std::move(notice));
  }
  if (bucket_sync_ && !bucket_sync_->take_inbox_news()) return;
  serve_inbox(directory_, *controller_, time, [&] {
    lock.unlock();
    record_and_execute(executor);
    experiment_->journal().make_durable();
    lock.lock();
  });
}

void Driver::run_in_background(std::function<void()> job) {
  sampler_thread_.submit([this, job = std::move(job)] {
    job();
    poller_.post([] {});  // This wakes the loop.
  });
}

void Driver::handle_events(Executor& executor) {
  std::vector<Event> events = std::exchange(events_, {});
  events.insert(events.begin(), std::move_iterator(held_events_.begin()),
                std::move_iterator(held_events_.end()));
  held_events_.clear();
  std::set<std::size_t> held_trials;
  for (Event& event : events) {
    try {
      const std::scoped_lock lock(mutex_);
      if (held_trials.contains(trial_of(event)) || !controller_->prepare_for(event, now())) {
        held_trials.insert(trial_of(event));
        held_events_.push_back(std::move(event));
        continue;
      }
      controller_->handle(std::move(event), now());
    } catch (const HookFailed&) {
      halt_on_exception();
    }
    // The user's policies hear of each event before they are asked about the next.
    if (callbacks_) record_and_execute(executor);
  }
}

// Returns true if the controller has more to do without a new event.
bool Driver::start_trials() {
  if (disk_is_full_) return false;
  try {
    const std::scoped_lock lock(mutex_);
    return callbacks_ ? controller_->start_trials(now(), 1) : controller_->start_trials(now());
  } catch (...) {
    halt_on_exception();
    return false;
  }
}

// Call this in a catch block. The first exception is kept for `outcome`, and what the trials have
// saved is still written.
void Driver::halt_on_exception() {
  if (!failure_) {
    try {
      throw;
    } catch (const HookFailed& failed) {
      failure_ = failed.cause;
    } catch (...) {
      failure_ = std::current_exception();
    }
  }
  const std::scoped_lock lock(mutex_);
  controller_->halt();
}

void Driver::record_and_execute(Executor& executor) {
  for (bool has_effects = true; has_effects;) {
    std::unique_lock lock(mutex_);
    Effects effects = controller_->take_effects();
    std::vector<std::string> started;
    for (const Fact& fact : effects.facts) {
      progress_->note(fact);
      if (const auto* start = std::get_if<fact::Started>(&fact); start != nullptr && callbacks_) {
        started.push_back(controller_->state().trial(start->trial).directory);
      }
    }
    lock.unlock();
    experiment_->append(std::move(effects.facts));
    // Callbacks may write into a trial's directory before its worker has made it.
    for (const std::string& name : started) {
      records_fs_.make_directory(join_path(directory_.path(), kTrialsName));
      records_fs_.make_directory(directory_.trial_path(name));
    }
    for (std::string& notice : effects.notices) console_.notice(std::move(notice));
    // Callbacks run before the commands, so that one sees a checkpoint before retention deletes
    // another.
    has_effects = callbacks_ && dispatch_callbacks();
    for (Command& command : effects.commands) executor.execute(std::move(command));
  }
}

// Returns true if the callbacks may have given the controller new effects.
bool Driver::dispatch_callbacks() {
  try {
    const Value requests = callbacks_->dispatch(controller_->total_trials(), now().steady, [this] {
      if (result_files_) result_files_->flush();
    });
    if (requests.is_null()) return false;
    const std::scoped_lock lock(mutex_);
    controller_->apply_requests(requests, now());
  } catch (const HookFailed&) {
    halt_on_exception();
    callbacks_.reset();
  }
  return true;
}

}  // namespace waypost
