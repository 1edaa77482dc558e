#include "os/termination_delay.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>

namespace waypost {
namespace {

// The signal handler reads these, so they are atomic. The rest of the code also holds the mutex.
struct Delays {
  std::mutex mutex;
  std::atomic<int> count = 0;
  std::atomic<bool> is_signalled = false;
} delays;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

// Replaces the action for SIGTERM, if it is `expected`.
void exchange_action(void (*expected)(int), void (*handler)(int)) {
  struct sigaction action{};
  ::sigaction(SIGTERM, nullptr, &action);
  if (action.sa_handler != expected) return;
  action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGTERM, &action, nullptr);
}

void note_termination(int /*number*/) {
  delays.is_signalled = true;
  if (delays.count > 0) return;
  exchange_action(note_termination, SIG_DFL);
  ::kill(::getpid(), SIGTERM);
}

[[noreturn]] void terminate_now() {
  ::kill(::getpid(), SIGTERM);
  // The first process of a container survives a signal that it does not handle.
  ::sleep(1);
  ::_exit(128 + SIGTERM);
}

// A child has none of its parent's writes, and pools end their processes with SIGTERM.
void end_delays_in_children() {
  static const int registered =
      ::pthread_atfork([] { delays.mutex.lock(); }, [] { delays.mutex.unlock(); },
                       [] {
                         delays.count = 0;
                         delays.is_signalled = false;
                         exchange_action(note_termination, SIG_DFL);
                         delays.mutex.unlock();
                       });
  static_cast<void>(registered);
}

}  // namespace

TerminationDelay::TerminationDelay() {
  end_delays_in_children();
  while (delays.is_signalled) ::pause();
  const std::scoped_lock lock(delays.mutex);
  ++delays.count;
  exchange_action(SIG_DFL, note_termination);
}

TerminationDelay::~TerminationDelay() {
  const std::scoped_lock lock(delays.mutex);
  if (--delays.count > 0) return;
  exchange_action(note_termination, SIG_DFL);
  if (delays.is_signalled) terminate_now();
}

}  // namespace waypost
