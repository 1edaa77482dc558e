#pragma once

#include <functional>

#include "control/messages.h"

namespace waypost {

using EventSink = std::function<void(Event)>;

// Carries out a controller's commands, wherever the trials run, and feeds events to a sink.
class Executor {
 public:
  virtual ~Executor() = default;
  // Never waits for the work to be done.
  virtual void execute(Command command) = 0;
  // Enforces the time limits. Call it several times a second.
  virtual void tick(double steady_time) = 0;
  // No command is still being carried out.
  virtual bool idle() const = 0;
  // Lets workers that are kept for reuse clean up, for a limited time.
  virtual void wind_down() = 0;
  virtual bool has_wound_down() const = 0;
};

}  // namespace waypost
