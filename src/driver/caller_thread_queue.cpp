#include "driver/caller_thread_queue.h"

#include "waypost/error.h"

namespace waypost {

Hook CallerThreadQueue::delegate(Hook hook) {
  if (!hook) return {};
  return [this, hook = std::move(hook)](const Value& request) { return run(hook, request); };
}

Value CallerThreadQueue::run(const Hook& hook, const Value& request) {
  std::optional<Value> answer;
  std::unique_lock lock(mutex_);
  if (!failure_)
    waiting_ = [&] {
      Value given = hook(request);
      const std::scoped_lock answering(mutex_);
      answer = std::move(given);
    };
  changed_.notify_all();
  changed_.wait(lock, [&] { return answer || failure_; });
  if (!answer) throw HookFailed(failure_);
  return std::move(*answer);
}

bool CallerThreadQueue::serve(double seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  std::unique_lock lock(mutex_);
  while (changed_.wait_until(lock, deadline, [this] { return waiting_ || ended_; }) && !ended_) {
    const std::function<void()> task = std::exchange(waiting_, {});
    lock.unlock();
    std::exception_ptr thrown;
    try {
      task();
    } catch (...) {
      thrown = std::current_exception();
    }
    lock.lock();
    if (thrown) failure_ = thrown;
    changed_.notify_all();
    if (std::chrono::steady_clock::now() >= deadline) break;
  }
  return ended_;
}

void CallerThreadQueue::abandon() {
  const std::scoped_lock lock(mutex_);
  waiting_ = {};
  if (!failure_) {
    failure_ = std::make_exception_ptr(Error(ErrorKind::kRuntime, "The search was abandoned."));
  }
  changed_.notify_all();
}

void CallerThreadQueue::end() {
  const std::scoped_lock lock(mutex_);
  ended_ = true;
  changed_.notify_all();
}

}  // namespace waypost
