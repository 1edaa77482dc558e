#pragma once

#include <exception>

#include "driver/callback_dispatcher.h"
#include "driver/caller_thread_queue.h"
#include "driver/executor.h"
#include "experiment/bucket_sync_thread.h"
#include "fs/retry_on_full_filesystem.h"
#include "views/progress.h"
#include "views/result_files.h"

namespace waypost {

struct ExperimentOptions {
  std::string path;                // Absolute.
  std::shared_ptr<Bucket> bucket;  // If there is one, `path` is in its cache.
  std::uint64_t cache_bytes = 0;
  Value settings;
  bool resume = false;
  ResumeChoices choices;
  ClaimOptions claim;
  // All hooks run on the thread that constructs the Experiment and waits for it.
  SearchHooks hooks;
  Hook prepare;  // Takes the settings, once the experiment is owned and before any other hook.
  Hook listen;   // See Audience.
  std::optional<std::uint64_t> fresh_seed;  // For a new experiment whose settings have none.
  bool writes_result_files = true;
  ExecutorSpec executor_spec;
};

// A search, running on a thread of its own: the loop that joins controller, journal and executor.
class Driver {
 public:
  // Opens or creates the experiment and starts it. Bad settings throw before anything is written.
  explicit Driver(ExperimentOptions options);
  // Halts it, if it is still running, and waits.
  ~Driver();
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  // Runs hooks meanwhile. True once it has ended, with no process left and the journal released.
  bool wait(double seconds) { return caller_thread_.serve(seconds); }
  // Has each trial save at its next save point, and ends by the exit deadline.
  void drain();
  // Kills the workers, finishes the writes and ends.
  void halt();
  // Progress::take, and what the console holds.
  Value progress();
  // Once it has ended. Throws whatever ended it early.
  std::shared_ptr<const ExperimentState> outcome() const;

 private:
  void run(const ExecutorSpec& executor_spec);
  void run_loop(Executor& executor);
  std::set<std::string> open_bucket(const ExperimentOptions& options);
  void watch_facts(const ExperimentOptions& options);
  void handle_events(Executor& executor);
  bool start_trials();
  void fail_gently();
  void tick(Executor& executor);
  void record_and_execute(Executor& executor);
  bool dispatch_callbacks();

  Console console_;
  DiskFullMonitor disk_monitor_{console_};
  RetryOnFullFileSystem fs_;
  ExperimentDirectory directory_;
  double exit_deadline_s_ = 0;
  bool disk_is_full_ = false;
  Poller poller_;
  std::unique_ptr<Journal> journal_;
  std::unique_ptr<Store> store_;
  std::optional<BucketSyncThread> bucket_sync_;
  std::vector<Event> events_;
  std::exception_ptr failure_;

  std::mutex mutex_;  // Guards the controller and the progress against readers.
  std::unique_ptr<Controller> controller_;
  std::unique_ptr<Progress> progress_;
  std::string obstacle_;  // The executor's.
  std::optional<ResultFiles> result_files_;

  CallerThreadQueue caller_thread_;
  std::optional<CallbackDispatcher> callbacks_;
  std::jthread thread_;
};

}  // namespace waypost
