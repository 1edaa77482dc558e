#include "driver/driver.h"

#include "base/threads.h"
#include "experiment/inbox.h"
#include "experiment/recovery.h"
#include "os/machine.h"
#include "state/reconcile_settings.h"

namespace waypost {
namespace {

constexpr double kTickSeconds = 0.02;
constexpr double kLockRetrySeconds = 200e-6;

Now now() { return {to_whole_microseconds(system_clock().wall()), system_clock().steady()}; }

}  // namespace

Driver::Driver(ExperimentOptions options)
    : fs_(local_filesystem(), [this](const Error& error) { return disk_monitor_.wait(error); }),
      directory_(fs_, options.path, options.bucket) {
  check_settings(Settings::parse(options.settings), options.executor_spec.pool);
  if (options.bucket)
    options.bucket->on_outage([this](const std::string& news) { console_.notice(news); });
  journal_ = directory_.claim(system_clock(), options.claim, options.resume, console_);
  journal_->keep_alive_in_background();
  // Recovery adopts only a checkpoint that a fact has named, so a commit needs the journal too.
  const auto make_durable = [this] { journal_->make_durable(); };
  store_ = std::make_unique<Store>(directory_.fs(), system_clock(), directory_.path(),
                                   Store::Guards{make_durable, make_durable});
  const std::set<std::string> in_bucket = open_bucket(options);
  SearchHooks& hooks = options.hooks;
  for (Hook* hook : {&hooks.compute_config, &hooks.resources_for, &hooks.explore, &hooks.suggest,
                     &hooks.name_trial, &hooks.judge, &hooks.choose, &hooks.resize}) {
    *hook = caller_thread_.delegate(std::move(*hook));
  }
  controller_ = std::make_unique<Controller>(options.executor_spec.pool, std::move(hooks));
  journal_->replay([this](Value record) {
    decode_facts(std::move(record), [this](const Fact& fact) { controller_->replay(fact); });
  });

  const ExperimentState& state = controller_->state();
  Random entropy(fresh_entropy());
  Value settings = reconcile_settings(state, std::move(options.settings),
                                      {.experiment_id = directory_.id().value_or(""),
                                       .seed = options.fresh_seed.value_or(entropy.seed32()),
                                       .id_seed = entropy.seed32()});
  if (options.prepare) options.prepare(settings);
  watch_facts(options);
  controller_->open({now().wall, host_name(), host_address(), std::move(settings)},
                    recover_store(directory_, *store_, state, in_bucket), options.choices, now());
  exit_deadline_s_ = state.settings().exit_deadline_s;
  disk_monitor_.retry_until(INFINITY);
  progress_ = std::make_unique<Progress>(*controller_);
  thread_ = background_thread(
      [this, executor_spec = std::move(options.executor_spec)] { run(executor_spec); });
}

Driver::~Driver() {
  caller_thread_.abandon();
  halt();
}

// Gives the checkpoint directories that are there.
std::set<std::string> Driver::open_bucket(const ExperimentOptions& options) {
  if (!options.bucket) return {};
  store_->mirror_to(*options.bucket, options.cache_bytes);
  return bucket_sync_
      .emplace(directory_, console_, AgentSettings::parse(options.settings).sync.period_s)
      .pull();
}

void Driver::watch_facts(const ExperimentOptions& options) {
  if (options.listen) {
    callbacks_.emplace(caller_thread_.delegate(options.listen));
    if (controller_->state().opened()) callbacks_->tell_past(directory_, options.listen);
  }
  if (options.writes_result_files) {
    result_files_.emplace(directory_, controller_->state(), mutex_, console_);
  }
  controller_->watch([this](const ExperimentState& state, const Fact& fact, bool is_first_report) {
    if (callbacks_) callbacks_->note(state, fact, is_first_report);
    if (result_files_) result_files_->note(fact);
    if (bucket_sync_) bucket_sync_->note(state, fact);
  });
}

void Driver::drain() {
  disk_monitor_.retry_until(now().steady + exit_deadline_s_);
  poller_.post([this] {
    const std::scoped_lock lock(mutex_);
    controller_->drain(now());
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
  if (!obstacle_.empty()) report.set("waiting", obstacle_);
  if (!disk_monitor_.problem().empty()) report.set("waiting", "the disk is full");
  console_.take(report);
  return report;
}

std::shared_ptr<const ExperimentState> Driver::outcome() const {
  if (failure_) std::rethrow_exception(failure_);
  return controller_->shared_state();
}

void Driver::run(const ExecutorSpec& executor_spec) {
  try {
    if (result_files_) result_files_->start();
    if (bucket_sync_) bucket_sync_->start();
    const std::unique_ptr<Executor> owned = executor_spec.make_executor(
        {poller_, console_, disk_monitor_, directory_, *store_, controller_->state().settings(),
         [this](Event event) { events_.push_back(std::move(event)); },
         [this](const std::function<void(ResourcePool&)>& change) {
           const std::scoped_lock lock(mutex_);
           controller_->change_pool(change);
         },
         [this] { journal_->make_durable(); }});
    Executor& executor = *owned;
    run_loop(executor);
    {
      const std::scoped_lock lock(mutex_);
      controller_->close(now());
    }
    record_and_execute(executor);
    journal_->make_durable();
    store_->sweep();
    for (executor.wind_down(); !executor.has_wound_down();) poller_.poll(kTickSeconds);
  } catch (...) {
    failure_ = std::current_exception();
  }
  disk_monitor_.retry_until(0);
  if (result_files_) result_files_->finish();
  if (bucket_sync_ && failure_) directory_.bucket()->cancel_retries();
  if (bucket_sync_ && !error_of([this] { journal_->check_owned(); })) bucket_sync_->finish();
  journal_.reset();
  caller_thread_.end();
}

void Driver::run_loop(Executor& executor) {
  record_and_execute(executor);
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
    fail_gently();
  }
  disk_is_full_ = !disk_monitor_.problem().empty();
  lock.lock();
  obstacle_ = executor.obstacle();
  controller_->tick(time);
  if (bucket_sync_ && !bucket_sync_->take_inbox_news()) return;
  serve_inbox(directory_, *controller_, time, [&] {
    lock.unlock();
    record_and_execute(executor);
    journal_->make_durable();
    lock.lock();
  });
}

void Driver::handle_events(Executor& executor) {
  for (Event& event : std::exchange(events_, {})) {
    try {
      const std::scoped_lock lock(mutex_);
      controller_->handle(std::move(event), now());
    } catch (const HookFailed&) {
      fail_gently();
    }
    // The user's policies hear of each event before they are asked about the next.
    if (callbacks_) record_and_execute(executor);
  }
}

// True if the controller has more to do without a new event.
bool Driver::start_trials() {
  if (disk_is_full_) return false;
  try {
    const std::scoped_lock lock(mutex_);
    return callbacks_ ? controller_->start_trials(now(), 1) : controller_->start_trials(now());
  } catch (...) {
    fail_gently();
    return false;
  }
}

// For an exception that is being handled. What the trials have saved is still written.
void Driver::fail_gently() {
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
    for (const Fact& fact : effects.facts) progress_->note(fact);
    lock.unlock();
    for (Fact& fact : effects.facts) journal_->append(encode_fact(std::move(fact)));
    journal_->flush();
    for (std::string& notice : effects.notices) console_.notice(std::move(notice));
    // Before the commands, so that a callback sees a checkpoint before retention deletes another.
    has_effects = callbacks_ && dispatch_callbacks();
    for (Command& command : effects.commands) executor.execute(std::move(command));
  }
}

// True if that may have had effects.
bool Driver::dispatch_callbacks() {
  try {
    const Value requests = callbacks_->tell(controller_->total_trials(), now().steady, [this] {
      if (result_files_) result_files_->flush();
    });
    if (requests.is_null()) return false;
    const std::scoped_lock lock(mutex_);
    controller_->grant(requests, now());
  } catch (const HookFailed&) {
    fail_gently();
    callbacks_.reset();
  }
  return true;
}

}  // namespace waypost
