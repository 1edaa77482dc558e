#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace waypost {

// Starts a thread that blocks all signals, because those belong to the host program.
std::jthread background_thread(std::function<void()> body);

// Runs body(0) to body(count - 1) on up to `threads` threads, the caller's included, and rethrows
// the first exception. No thread outlives the call, so the process stays safe to fork.
void parallel_for(std::size_t count, std::size_t threads,
                  const std::function<void(std::size_t)>& body);

// Calls `task` after each `period` on a background thread that it owns. The task must not throw.
// The destructor waits for a call that has begun, so declare this after the members that the task
// uses.
class PeriodicThread {
 public:
  PeriodicThread(std::chrono::milliseconds period, std::function<void()> task);
  ~PeriodicThread();
  PeriodicThread(const PeriodicThread&) = delete;
  PeriodicThread& operator=(const PeriodicThread&) = delete;

 private:
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::jthread thread_;
};

// Runs jobs in the order of submission, on threads that it creates as they are needed and owns.
// Jobs must not throw. The destructor finishes every job. Any thread may submit.
class ThreadPool {
 public:
  explicit ThreadPool(std::size_t max_threads) : max_threads_(max_threads) {}
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  // Throws only if the pool has no thread and cannot start one.
  void submit(std::function<void()> job);

 private:
  void work();

  std::size_t max_threads_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void()>> jobs_;
  std::size_t idle_ = 0;
  bool closing_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace waypost
