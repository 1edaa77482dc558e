#pragma once

#include <functional>
#include <memory>

#include "control/messages.h"
#include "control/resource_pool.h"
#include "run/experiment_directory.h"
#include "run/poller.h"
#include "run/room_watch.h"
#include "store/store.h"

namespace waypost {

using EventSink = std::function<void(Event)>;

struct TimeLimits {
  std::optional<double> trial_s;
  std::optional<double> rank_s;  // Set for trials of with_workers.

  static TimeLimits of(const Value& settings) {
    return {settings["trial_timeout_s"].as_number(), settings["workers"]["timeout_s"].as_number()};
  }
};

// Tells whether this process has been away, which trials are not to be blamed for.
class Attendance {
 public:
  bool was_away(double steady_time) {
    return steady_time - std::exchange(seen_at_, steady_time) > 1;
  }

 private:
  double seen_at_ = 0;
};

// What an experiment lends its executor, for use on the loop's thread.
struct ExecutorContext {
  Poller& poller;
  Console& console;
  RoomWatch& room;
  const ExperimentDirectory& directory;
  Store& store;
  const Value& settings;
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
struct Venue {
  ResourcePool pool;
  std::function<std::unique_ptr<Executor>(const ExecutorContext&)> make_executor;
};

}  // namespace waypost
