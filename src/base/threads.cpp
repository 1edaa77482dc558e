#include "base/threads.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <exception>

#include "base/fail.h"

namespace waypost {

std::jthread background_thread(std::function<void()> body) {
  try {
    return std::jthread([body = std::move(body)] {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, nullptr);
      body();
    });
  } catch (const std::system_error& error) {
    fail_system("start a thread", error.code().value());
  }
}

void parallel_for(std::size_t count, std::size_t threads,
                  const std::function<void(std::size_t)>& body) {
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (std::size_t i = next++; i < count; i = next++) body(i);
    } catch (...) {
      next = count;
      const std::scoped_lock lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> helpers;
    // If the system allows no more threads, those that there are do all the work.
    error_of([&] {
      while (helpers.size() + 1 < std::min(threads, count)) {
        helpers.push_back(background_thread(work));
      }
    });
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

PeriodicThread::PeriodicThread(std::chrono::milliseconds period, std::function<void()> task)
    : thread_(background_thread([this, period, task = std::move(task)] {
        std::unique_lock lock(mutex_);
        while (!wake_.wait_for(lock, period, [this] { return stopping_; })) {
          lock.unlock();
          task();
          lock.lock();
        }
      })) {}

PeriodicThread::~PeriodicThread() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
}

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  wake_.notify_all();
}

void ThreadPool::submit(std::function<void()> job) {
  {
    const std::scoped_lock lock(mutex_);
    if (jobs_.size() >= idle_ && threads_.size() < max_threads_) {
      const std::optional<Error> error =
          error_of([this] { threads_.push_back(background_thread([this] { work(); })); });
      if (error && threads_.empty()) throw Error(*error);
    }
    jobs_.push_back(std::move(job));
  }
  wake_.notify_one();
}

void ThreadPool::work() {
  std::unique_lock lock(mutex_);
  for (;;) {
    ++idle_;
    wake_.wait(lock, [this] { return closing_ || !jobs_.empty(); });
    --idle_;
    if (jobs_.empty()) return;
    {
      const std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      job();
    }
    lock.lock();
  }
}

}  // namespace waypost
