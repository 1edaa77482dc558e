#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "control/hooks.h"

namespace waypost {

// What a hook threw, on its way through the engine.
struct HookFailed : std::exception {
  explicit HookFailed(std::exception_ptr thrown) : cause(std::move(thrown)) {}
  std::exception_ptr cause;
};

// Has the thread that started a search run the user's code while it waits, since that code may
// depend on its thread: a database connection, a plot, a signal handler.
class CallerThreadQueue {
 public:
  // The same hook, for calls from the engine's thread. Once one has thrown, all do.
  Hook delegate(Hook hook);
  // Runs errands for that long, or until the end. True after the end.
  bool serve(double seconds);
  // Nobody will serve any more.
  void abandon();
  void end();

 private:
  Value run(const Hook& hook, const Value& request);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::function<void()> waiting_;
  std::exception_ptr failure_;
  bool ended_ = false;
};

}  // namespace waypost
