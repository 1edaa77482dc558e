#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/descriptor.h"

namespace waypost {

// An event loop. It runs callbacks when descriptors become readable, or when other threads post
// them. It owns the callbacks but not the watched descriptors. Only `post` is thread-safe: all
// other calls, and all callbacks, belong to the thread that polls.
class Poller {
 public:
  // Watches a descriptor for as long as it exists. Destroy it on the polling thread, before the
  // descriptor is closed and before the poller is destroyed.
  class Watch {
   public:
    Watch(Poller& poller, int descriptor, std::function<void()> on_readable);
    ~Watch();
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;

   private:
    Poller& poller_;
    int descriptor_;
    std::uint64_t token_;
  };

  Poller();

  // Queues a callback for the polling thread.
  void post(std::function<void()> callback);
  // Runs the callbacks that are due, first waiting up to `seconds` for one.
  void poll(double seconds);

 private:
  bool dispatch(int timeout_ms);
  void run_posted();

  Descriptor epoll_;
  Descriptor wake_;
  std::uint64_t next_token_ = 0;
  std::unordered_map<std::uint64_t, std::shared_ptr<std::function<void()>>> callbacks_;
  Watch wake_watch_;
  bool events_are_rapid_ = false;

  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
};

}  // namespace waypost
