#pragma once

#include <sys/types.h>

#include <array>
#include <deque>

#include "agent/worker_process.h"
#include "base/clock.h"

namespace waypost {

// How to start a template: a program that loads the trainable and calls supervise().
struct TemplateProgram {
  std::vector<std::string> command;
  std::vector<std::string> environment;  // Each entry is "NAME=value".
  Descriptor payload;                    // A file that holds the serialized trainable.
};

// The agent's handle on a template, which is a process that loads the trainable once and then
// starts workers on request. The WorkerPool owns it, and the poller must outlive it. Use it only on
// the poller's thread.
class TemplateProcess {
 public:
  // Returns what becomes a worker's channel, standard output and standard error.
  using OpenEnds = std::function<std::array<Descriptor, 3>()>;

  struct Callbacks {
    std::function<void(const std::string& spawn_reason)> on_ready;
    std::function<void(std::size_t worker, const ProcessExit& process_exit)> on_worker_ended;
    std::function<void()> on_died;
  };

  // `variables` is a map that overrides the program's environment.
  TemplateProcess(Poller& poller, const TemplateProgram& program, const Value& variables,
                  Callbacks callbacks);
  // Returns when the template and every process under it are gone.
  ~TemplateProcess();
  TemplateProcess(const TemplateProcess&) = delete;
  TemplateProcess& operator=(const TemplateProcess&) = delete;

  // `open_ends` is called when the launch is sent, so that a queued one costs no descriptors.
  void launch(std::size_t worker, Value variables, OpenEnds open_ends);
  // Lets the next queued launch be sent. Call it when a launched worker has sent its first message,
  // or has ended without one.
  void on_launch_finished();
  // Returns false if the launch was still queued. It is then cancelled, and no callback follows.
  bool kill(std::size_t worker);

  bool is_ready() const { return state_ != State::kLoading; }
  double started_at() const { return started_at_; }  // It is a steady time.
  bool forks() const { return state_ == State::kForksWorkers; }
  std::string last_output();
  // Returns the signal that ended the template, if one did. Call it only after `on_died`.
  std::optional<siginfo_t> fatal_signal() const;

 private:
  enum class State : std::uint8_t {
    kLoading,
    kForksWorkers,
    kSpawnsWorkers,  // A fork would be unsafe, so each worker runs a new program.
  };
  struct Launch {
    std::size_t worker;
    Value variables;
    OpenEnds open_ends;
  };

  void read_messages();
  void send_launches();

  Callbacks callbacks_;
  OutputTail tail_;
  OutputPipe output_;
  std::optional<Channel> channel_;
  std::optional<Poller::Watch> watch_;
  pid_t pid_ = 0;
  double started_at_ = steady_now();
  State state_ = State::kLoading;
  std::deque<Launch> launches_;
  std::size_t launches_in_flight_ = 0;
};

}  // namespace waypost
