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

// The parts of the Driver that an executor uses. They outlive the executor, which uses them on the
// event loop's thread.
struct ExecutorContext {
  Poller& poller;
  Console& console;
  DiskFullMonitor& disk_monitor;
  const ExperimentDirectory& directory;
  Store& store;
  const Settings& settings;
  EventSink emit;
  std::function<void(const std::function<void(ResourcePool&)>&)> change_pool;
  // Any thread may call it. It throws if the experiment has another owner now.
  std::function<void()> make_journal_durable;
};

// Carries out a controller's commands, wherever the trials run, and passes the resulting events to
// the context's `emit`. The Driver creates, uses and destroys it on the event loop's thread.
class Executor {
 public:
  virtual ~Executor() = default;
  // Starts the command's work, and never waits for it.
  virtual void execute(Command command) = 0;
  // Enforces the time limits. Call it several times a second. Throws if the search cannot go on.
  virtual void tick(double steady_time, const Shortage& shortage) = 0;
  // Describes what trials are waiting for, if the controller cannot know it. It is otherwise empty.
  virtual std::string waiting_reason() const { return {}; }
  // Returns whether every command has been carried out.
  virtual bool idle() const = 0;
  // Lets workers that are kept for reuse clean up, for a limited time.
  virtual void wind_down() = 0;
  virtual bool has_wound_down() const = 0;
};

// Says where a search's trials run: the initial resources, and how to create the executor.
struct ExecutorSpec {
  ResourcePool pool;
  std::function<std::unique_ptr<Executor>(const ExecutorContext&)> make_executor;
};

}  // namespace waypost
