#include "os/poller.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <span>

#include "base/clock.h"
#include "base/fail.h"

namespace waypost {
namespace {

// Waking a sleeping core takes about this long, so while events come faster the loop stays awake.
constexpr double kSpinSeconds = 100e-6;

Descriptor loop_descriptor(int number) {
  if (number < 0) fail_system("create an event loop");
  return Descriptor(number);
}

}  // namespace

Poller::Watch::Watch(Poller& poller, int descriptor, std::function<void()> on_readable)
    : poller_(poller), descriptor_(descriptor), token_(++poller.next_token_) {
  epoll_event interest{.events = EPOLLIN, .data = {.u64 = token_}};
  if (::epoll_ctl(poller_.epoll_.get(), EPOLL_CTL_ADD, descriptor_, &interest) != 0) {
    fail_system("watch a descriptor");
  }
  poller_.callbacks_[token_] = std::make_shared<std::function<void()>>(std::move(on_readable));
}

Poller::Watch::~Watch() {
  ::epoll_ctl(poller_.epoll_.get(), EPOLL_CTL_DEL, descriptor_, nullptr);
  poller_.callbacks_.erase(token_);
}

Poller::Poller()
    : epoll_(loop_descriptor(::epoll_create1(EPOLL_CLOEXEC))),
      wake_(loop_descriptor(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))),
      wake_watch_(*this, wake_.get(), [this] { run_posted(); }) {}

void Poller::post(std::function<void()> callback) {
  const std::scoped_lock lock(mutex_);
  posted_.push_back(std::move(callback));
  ::eventfd_write(wake_.get(), 1);
}

void Poller::run_posted() {
  std::vector<std::function<void()>> due;
  {
    const std::scoped_lock lock(mutex_);
    eventfd_t count = 0;
    ::eventfd_read(wake_.get(), &count);
    due.swap(posted_);
  }
  for (const auto& callback : due) callback();
}

void Poller::poll(double seconds) {
  const double start = system_clock().steady();
  const auto within_spin = [start] { return system_clock().steady() - start < kSpinSeconds; };
  while (seconds > 0 && events_are_rapid_ && within_spin()) {
    if (dispatch(0)) return;
    sched_yield();
  }
  dispatch(static_cast<int>(std::ceil(seconds * 1000)));
  events_are_rapid_ = within_spin();
}

bool Poller::dispatch(int timeout_ms) {
  std::array<epoll_event, 64> events{};
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms);
  if (count < 0 && errno != EINTR) fail_system("wait for events");
  if (count <= 0) return false;
  for (const epoll_event& event : std::span(events).first(static_cast<std::size_t>(count))) {
    // An earlier callback may have ended this watch, and a callback may end its own.
    const std::uint64_t token = event.data.u64;
    const auto found = callbacks_.find(token);
    if (found == callbacks_.end()) continue;
    const auto callback = found->second;
    (*callback)();
  }
  return true;
}

}  // namespace waypost
