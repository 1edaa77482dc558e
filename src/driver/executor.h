#pragma once

#include <functional>
#include <memory>

#include "control/messages.h"
#include "control/resource_pool.h"
#include "experiment/disk_full_monitor.h"
#include "experiment/experiment_directory.h"
#include "os/poller.h"
#include "store/store.h"

namespace waypost {

// What an experiment lends its executor, for use on the loop's thread.
struct ExecutorContext {
  Poller& poller;
  Console& console;
  DiskFullMonitor& disk_monitor;
  const ExperimentDirectory& directory;
  Store& store;
  const Settings& settings;
  EventSink emit;
  std::function<void(const std::function<void(ResourcePool&)>&)> change_pool;
  // For any thread. Throws if the experiment has another owner now.
  std::function<void()> make_journal_durable;
};

// Carries out a controller's commands, wherever the trials run, and feeds events to a sink.
class Executor {
 public:
  virtual ~Executor() = default;
  // Never waits for the work to be done.
  virtual void execute(Command command) = 0;
  // Enforces the time limits. Call it several times a second. Throws if the search cannot go on.
  virtual void tick(double steady_time, const Shortage& shortage) = 0;
  // What trials wait for that the controller does not know of. Empty if nothing.
  virtual std::string obstacle() const { return {}; }
  // No command is still being carried out.
  virtual bool idle() const = 0;
  // Lets workers that are kept for reuse clean up, for a limited time.
  virtual void wind_down() = 0;
  virtual bool has_wound_down() const = 0;
};

// Where a search's trials run.
struct ExecutorSpec {
  ResourcePool pool;
  std::function<std::unique_ptr<Executor>(const ExecutorContext&)> make_executor;
};

}  // namespace waypost
