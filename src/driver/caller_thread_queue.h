#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "control/hooks.h"

namespace waypost {

// Wraps a hook's exception, so that it passes through the engine's handlers of its own errors.
struct HookFailed : std::exception {
  explicit HookFailed(std::exception_ptr thrown) : cause(std::move(thrown)) {}
  std::exception_ptr cause;
};

// Runs the user's hooks on the thread that started a search, while that thread waits for it. Such
// code may depend on its thread, as a database connection, a plot or a signal handler does.
//
// The Driver owns it, and it must outlive the hooks that `delegate` returns. The engine's thread
// calls those hooks, one at a time, and `end`. The caller's thread calls `serve` and `abandon`.
class CallerThreadQueue {
 public:
  // Returns a hook that has `serve` run `hook`, and waits for the result. Once any hook has thrown,
  // every call throws HookFailed.
  Hook delegate(Hook hook);
  // Runs hooks for `seconds`, or until `end` is called. Returns true once `end` has been called.
  bool serve(double seconds);
  // Fails the waiting call and all later ones. Call it when `serve` will not be called again.
  void abandon();
  // Marks the search as over.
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
