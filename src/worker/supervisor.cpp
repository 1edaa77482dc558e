#include "worker/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <set>

#include "base/fail.h"
#include "fs/filesystem.h"
#include "os/machine.h"
#include "os/process_exit.h"
#include "worker/channel.h"

namespace waypost {
namespace {

// This is a signal that no job's scheduler sends.
constexpr int kParentDied = SIGPWR;
constexpr std::array kSignals = {SIGCHLD, kParentDied, SIGHUP, SIGTERM, SIGINT, SIGUSR1};

volatile std::sig_atomic_t signal_pipe_input = -1;

void forward_signal(int number) {
  const int saved = errno;
  const auto byte = static_cast<char>(number);
  [[maybe_unused]] const ssize_t written = ::write(signal_pipe_input, &byte, 1);
  errno = saved;
}

std::vector<pid_t> child_processes() {
  std::vector<pid_t> children;
  const std::string listing = text("/proc/self/task/{}/children", ::getpid());
  if (::access(listing.c_str(), R_OK) == 0) {
    const std::string pids = read_kernel_file(listing);
    for (const std::string_view pid : split(pids, ' ')) {
      if (const auto number = parse_integer(pid)) children.push_back(static_cast<pid_t>(*number));
    }
    return children;
  }
  // Some kernels lack that file.
  const std::string parent_line = text("\nPPid:\t{}\n", ::getpid());
  for (const std::string& name : local_filesystem().list("/proc")) {
    const auto pid = parse_integer(name);
    if (pid &&
        read_kernel_file(text("/proc/{}/status", *pid)).find(parent_line) != std::string::npos) {
      children.push_back(static_cast<pid_t>(*pid));
    }
  }
  return children;
}

// The state of supervise(), which owns it. It installs process-wide signal handlers, so a process
// may have only one. It is not thread-safe.
class Supervisor {
 public:
  explicit Supervisor(const std::function<int()>& fork_process)
      : fork_process_(fork_process), helpers_(child_processes()) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) fail_system("create a pipe");
    signals_ = Descriptor(ends[0]);
    signal_input_ = Descriptor(ends[1]);
    signal_pipe_input = ends[1];
    struct sigaction action{};
    action.sa_handler = forward_signal;
    action.sa_flags = SA_RESTART | SA_NOCLDSTOP;
    for (std::size_t i = 0; i < kSignals.size(); ++i) {
      ::sigaction(kSignals[i], nullptr, &previous_actions_[i]);
      const bool is_under_nohup =
          kSignals[i] == SIGHUP && previous_actions_[i].sa_handler == SIG_IGN;
      if (!is_under_nohup) ::sigaction(kSignals[i], &action, nullptr);
    }
    // This process adopts orphans in place of init, even those that left their process group.
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    ::prctl(PR_SET_PDEATHSIG, kParentDied);
  }

  Value serve(const std::string& spawn_reason) {
    channel_.send(Value::Map{{"op", "ready"}, {"spawn_reason", spawn_reason}});
    for (;;) {
      std::array<pollfd, 2> waits{
          {{signals_.get(), POLLIN, 0}, {channel_.descriptor(), POLLIN, 0}}};
      ::poll(waits.data(), waits.size(), -1);
      if (waits[0].revents != 0) read_signals();
      if (waits[1].revents != 0) channel_.fill();
      if (channel_.closed()) shut_down();
      while (const std::optional<Value> request = channel_.pop()) {
        const std::size_t worker = request->at("worker").count();
        if (request->at("op") == "kill") {
          kill_worker(worker);
        } else if (launch(worker)) {
          return request->at("env");
        }
      }
    }
  }

 private:
  // Returns true in the new worker, and false in the template.
  bool launch(std::size_t worker) {
    const std::array<Descriptor, 3> ends = {channel_.take_descriptor(), channel_.take_descriptor(),
                                            channel_.take_descriptor()};
    const pid_t supervisor = ::getpid();
    const pid_t pid = fork_process_();
    if (pid < 0) {
      const std::string cause = std::generic_category().message(errno);
      report_end(worker, {text("could not be started: {}", cause)});
      return false;
    }
    // The parent and the child both call this, so that the group exists whichever runs first.
    ::setpgid(pid, 0);
    if (pid > 0) {
      workers_[pid] = worker;
      return false;
    }
    for (std::size_t i = 0; i < kSignals.size(); ++i)
      ::sigaction(kSignals[i], &previous_actions_[i], nullptr);
    // The worker adopts its own orphans, so that they are not killed when another trial ends.
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    die_with_parent();
    if (::getppid() != supervisor) ::_exit(1);
    ::dup2(ends[0].get(), kChannelDescriptor);
    ::dup2(ends[1].get(), STDOUT_FILENO);
    ::dup2(ends[2].get(), STDERR_FILENO);
    return true;
  }

  void kill_worker(std::size_t worker) const {
    for (const auto& [pid, id] : workers_) {
      if (id == worker) kill_with_group(pid);
    }
  }

  static void kill_with_group(pid_t pid) {
    ::kill(-pid, SIGKILL);
    ::kill(pid, SIGKILL);
  }

  void read_signals() {
    for (char number = 0; ::read(signals_.get(), &number, 1) == 1;) {
      if (number == kParentDied || number == SIGINT) shut_down();
      if (number == SIGCHLD) continue;
      // A job's scheduler signals every process. The template only forwards the signal, since the
      // trials need it while they save.
      for (const auto& [pid, id] : workers_) {
        ::kill(pid, number);
        signalled_.insert(pid);
      }
    }
    for (;;) {
      siginfo_t ended{};
      if (::waitid(P_ALL, 0, &ended, WEXITED | WNOHANG) != 0 || ended.si_pid == 0) return;
      std::erase(helpers_, ended.si_pid);
      const auto worker = workers_.extract(ended.si_pid);
      if (!worker) continue;
      kill_orphans();
      ProcessExit process_exit = process_exit_of(ended);
      // However the worker then failed, the signal may have caused it by ending one of its
      // children.
      if (signalled_.erase(ended.si_pid) > 0) process_exit.interrupted = true;
      report_end(worker.mapped(), process_exit);
    }
  }

  void report_end(std::size_t worker, const ProcessExit& process_exit) {
    channel_.send(Value::Map{{"op", "ended"},
                             {"worker", worker},
                             {"how", process_exit.how},
                             {"interrupted", process_exit.interrupted}});
  }

  // Killing a process makes its children the template's, so this repeats until none is left.
  void kill_orphans() {
    for (;;) {
      std::vector<pid_t> orphans = child_processes();
      std::erase_if(orphans, [this](pid_t pid) {
        return workers_.contains(pid) || std::ranges::count(helpers_, pid) > 0;
      });
      // A process that has changed its user cannot be killed, and must not be waited for.
      std::erase_if(orphans, [](pid_t pid) { return ::kill(pid, SIGKILL) != 0; });
      if (orphans.empty()) return;
      for (const pid_t pid : orphans) ::waitpid(pid, nullptr, 0);
    }
  }

  [[noreturn]] void shut_down() {
    for (const auto& [pid, id] : workers_) kill_with_group(pid);
    workers_.clear();
    helpers_.clear();
    kill_orphans();
    ::_exit(0);
  }

  const std::function<int()>& fork_process_;
  // The channel uses a duplicate, since a worker's own channel takes the original's number.
  Channel channel_{Descriptor::duplicate(kChannelDescriptor)};
  Descriptor signals_;
  Descriptor signal_input_;
  std::array<struct sigaction, kSignals.size()> previous_actions_{};
  std::vector<pid_t> helpers_;  // Children that imports started. They last as long as the template.
  std::map<pid_t, std::size_t> workers_;
  std::set<pid_t> signalled_;
};

}  // namespace

void die_with_parent() { ::prctl(PR_SET_PDEATHSIG, SIGKILL); }

Value supervise(const std::function<int()>& fork_process, const std::string& spawn_reason) {
  return Supervisor(fork_process).serve(spawn_reason);
}

}  // namespace waypost
