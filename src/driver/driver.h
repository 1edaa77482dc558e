#pragma once

#include <exception>

#include "base/threads.h"
#include "driver/callback_dispatcher.h"
#include "driver/caller_thread_queue.h"
#include "driver/executor.h"
#include "experiment/bucket_sync_thread.h"
#include "experiment/disk_reserve.h"
#include "experiment/owned_experiment.h"
#include "fs/retry_on_full_filesystem.h"
#include "os/limits.h"
#include "views/progress.h"
#include "views/result_files.h"

namespace waypost {

struct ExperimentOptions {
  std::string path;                // An absolute path.
  std::shared_ptr<Bucket> bucket;  // If there is one, `path` is in its cache.
  std::uint64_t cache_bytes = 0;
  Value settings;
  IfExists existing = IfExists::kMoveAside;
  ResumeChoices choices;
  SilencedWarnings silenced = SilencedWarnings::from_environment();
  ClaimOptions claim;
  // All hooks run on the thread that constructs the Driver and waits for it.
  SearchHooks hooks;
  Hook prepare;  // Takes the settings, once the experiment is owned and before any other hook.
  Hook listen;   // See CallbackDispatcher.
  std::optional<std::uint64_t>
      fresh_seed;  // The seed of a new experiment whose settings have none.
  bool writes_result_files = true;
  ExecutorSpec executor_spec;
};

// Runs a search on a thread of its own, in a loop that gives the executor's events to the
// controller, journals its facts and executes its commands. Only the thread that constructed it may
// call it.
class Driver {
 public:
  // Opens or creates the experiment. Bad settings throw before anything is written.
  explicit Driver(ExperimentOptions options);
  // Halts the search, if it is still running, and waits for it to end.
  ~Driver();
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  // Starts the search. Call it once, when ready to pass on the signals that should save its trials.
  void start();
  // Runs hooks for that long. Returns true once the search has ended, with no process left and the
  // journal released.
  bool wait(double seconds) { return caller_thread_.serve(seconds); }
  // Has each trial save at its next save point, and ends by the exit deadline.
  void drain();
  // Kills the workers, finishes the writes and ends.
  void halt();
  // Returns what Progress::take gives, with the console's messages added.
  Value progress();
  // Call this once the search has ended. Throws whatever ended it early.
  std::shared_ptr<const ExperimentState> outcome() const;

 private:
  bool wait_for_room(const Error& error);
  bool wait_for_room_for_records(const Error& error);
  void tend_disk(Now time);
  void run(const ExecutorSpec& executor_spec);
  void run_loop(Executor& executor);
  std::set<std::string> pull_from_bucket(const ExperimentOptions& options);
  Ledger::Watcher start_observers(const ExperimentOptions& options);
  void run_in_background(std::function<void()> job);
  void handle_events(Executor& executor);
  bool start_trials();
  void halt_on_exception();
  void tick(Executor& executor);
  void record_and_execute(Executor& executor);
  bool dispatch_callbacks();

  RaisedDescriptorLimit descriptor_limit_;
  Console console_;
  DiskFullMonitor disk_monitor_{console_};
  DiskReserve reserve_;
  // Until the search runs, nothing shows the console, so this tells the user of a wait.
  const std::function<void(const std::string&)> on_opening_wait_;
  std::atomic<std::thread::id> opening_thread_ = std::this_thread::get_id();
  std::atomic<bool> has_journaled_opening_ = false;
  double reserve_due_at_ = 0;
  bool gives_up_on_disk_ = false;
  RetryOnFullFileSystem fs_;
  RetryOnFullFileSystem records_fs_;  // Unlike a checkpoint, a record may spend the reserve.
  ExperimentDirectory directory_;
  double exit_deadline_s_ = 0;
  bool disk_is_full_ = false;
  Poller poller_;
  std::optional<OwnedExperiment> experiment_;
  std::optional<BucketSyncThread> bucket_sync_;
  ThreadPool sampler_thread_{1};
  std::vector<Event> events_;
  std::vector<Event> held_events_;  // Those of the trials whose results the sampler is judging.
  std::exception_ptr failure_;

  std::mutex mutex_;                  // Guards the controller and the progress against readers.
  Controller* controller_ = nullptr;  // experiment_ owns it.
  std::unique_ptr<Progress> progress_;
  std::string executor_waiting_reason_;  // As of the last tick.
  std::optional<ResultFiles> result_files_;

  CallerThreadQueue caller_thread_;
  std::optional<CallbackDispatcher> callbacks_;
  ExecutorSpec executor_spec_;
  std::jthread thread_;
};

}  // namespace waypost
