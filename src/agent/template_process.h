#pragma once

#include <sys/types.h>

#include <array>
#include <deque>

#include "agent/worker_process.h"

namespace waypost {

// How to start a template: a program that loads the trainable and calls supervise().
struct TemplateProgram {
  std::vector<std::string> command;
  std::vector<std::string> environment;  // "NAME=value".
  Descriptor payload;
};

// The agent's end of a template process.
class TemplateProcess {
 public:
  struct Callbacks {
    std::function<void(const std::string& spawn_reason)> on_ready;
    std::function<void(std::size_t worker, const ProcessExit& ending)> on_worker_ended;
    std::function<void()> on_died;
  };

  // `variables` is a map that overrides the program's environment.
  TemplateProcess(Poller& poller, const TemplateProgram& program, const Value& variables,
                  Callbacks callbacks);
  // Returns when the template and every process under it are gone.
  ~TemplateProcess();
  TemplateProcess(const TemplateProcess&) = delete;
  TemplateProcess& operator=(const TemplateProcess&) = delete;

  // `ends` become the worker's channel, standard output and standard error.
  void launch(std::size_t worker, Value variables, std::array<Descriptor, 3> ends);
  // Call when a launched worker has spoken or ended, to let the next launch through.
  void launch_settled();
  // False if the worker had not been launched yet, and now never will be.
  bool kill(std::size_t worker);

  bool is_ready() const { return ready_; }
  bool forks() const { return ready_ && forks_; }
  std::string last_output();
  // For one that has died. Empty unless it ended by a signal.
  std::optional<siginfo_t> fatal_signal() const;

 private:
  struct Launch {
    std::size_t worker;
    Value variables;
    std::array<Descriptor, 3> ends;
  };

  void read_messages();
  void send_launches();

  Callbacks callbacks_;
  OutputTail tail_;
  OutputPipe output_;
  std::optional<Channel> channel_;
  std::optional<Poller::Watch> watch_;
  pid_t pid_ = 0;
  bool ready_ = false;
  bool forks_ = false;
  std::deque<Launch> launches_;
  std::size_t unsettled_ = 0;
};

}  // namespace waypost
