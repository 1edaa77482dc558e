#include "agent/template_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "base/clock.h"
#include "base/fail.h"

namespace waypost {
namespace {

// The limit keeps both directions of the socket from filling at once, which would be a deadlock.
constexpr std::size_t kMaxLaunchesInFlight = 64;
constexpr double kExitWaitSeconds = 5;

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& each : strings) pointers.push_back(each.data());
  pointers.push_back(nullptr);
  return pointers;
}

pid_t spawn(const TemplateProgram& program, const Value& variables, int channel, int output) {
  std::vector<std::string> command = program.command;
  std::vector<std::string> environment = program.environment;
  std::erase_if(environment, [&](const std::string& entry) {
    return variables.find(entry.substr(0, entry.find('='))) != nullptr;
  });
  for (const auto& [name, value] : variables.map())
    environment.push_back(name + "=" + value.string());

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  std::vector<Descriptor> sources;
  int code = 0;
  for (const auto& [from, to] : {std::pair(output, STDOUT_FILENO), std::pair(output, STDERR_FILENO),
                                 std::pair(channel, kChannelDescriptor),
                                 std::pair(program.payload.get(), kPayloadDescriptor)}) {
    // Each source is first copied to a higher number, so that no dup2 overwrites a later source.
    sources.emplace_back(::fcntl(from, F_DUPFD_CLOEXEC, kPayloadDescriptor + 1));
    if (!sources.back().valid()) code = errno;
    posix_spawn_file_actions_adddup2(&actions, sources.back().get(), to);
  }
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

  // In its own session, the template survives a kill of the driver's group and can clean up.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  sigdelset(&signals, SIGHUP);  // Under nohup, trials ignore it too.
  posix_spawnattr_setsigdefault(&attributes, &signals);

  pid_t pid = 0;
  if (code == 0) {
    code = ::posix_spawn(&pid, command.at(0).c_str(), &actions, &attributes,
                         c_strings(command).data(), c_strings(environment).data());
  }
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (code != 0) fail_system("start " + command.front(), code);
  return pid;
}

}  // namespace

TemplateProcess::TemplateProcess(Poller& poller, const TemplateProgram& program,
                                 const Value& variables, Callbacks callbacks)
    : callbacks_(std::move(callbacks)),
      output_(poller, [this](std::string_view bytes) { tail_.add(bytes); }) {
  auto [ours, theirs] = socket_pair();
  channel_.emplace(std::move(ours));
  watch_.emplace(poller, channel_->descriptor(), [this] { read_messages(); });
  pid_ = spawn(program, variables, theirs.get(), output_.take_input().get());
}

TemplateProcess::~TemplateProcess() {
  // Unlike close, this reaches the template even if a fork of the driver holds the descriptor.
  ::shutdown(channel_->descriptor(), SHUT_RDWR);
  if (!is_ready()) ::kill(-pid_, SIGKILL);
  while (::waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void TemplateProcess::launch(std::size_t worker, Value variables, OpenEnds open_ends) {
  launches_.push_back({worker, std::move(variables), std::move(open_ends)});
  send_launches();
}

void TemplateProcess::on_launch_finished() {
  --launches_in_flight_;
  send_launches();
}

void TemplateProcess::send_launches() {
  for (; is_ready() && !launches_.empty() && launches_in_flight_ < kMaxLaunchesInFlight;
       launches_.pop_front()) {
    const auto& [worker, variables, open_ends] = launches_.front();
    const std::array<Descriptor, 3> ends = open_ends();
    ++launches_in_flight_;
    channel_->send(Value::Map{{"op", "launch"}, {"worker", worker}, {"env", variables}},
                   std::array{ends[0].get(), ends[1].get(), ends[2].get()});
  }
}

bool TemplateProcess::kill(std::size_t worker) {
  if (std::erase_if(launches_, [&](const Launch& each) { return each.worker == worker; }) > 0) {
    return false;
  }
  channel_->send(Value::Map{{"op", "kill"}, {"worker", worker}});
  return true;
}

std::string TemplateProcess::last_output() {
  output_.drain();
  return tail_.text();
}

std::optional<siginfo_t> TemplateProcess::fatal_signal() const {
  // The template's socket closes a moment before the process can be waited for. The wait has a
  // limit because the user's code may have closed the socket instead.
  const double deadline = system_clock().steady() + kExitWaitSeconds;
  siginfo_t ended{};
  while (::waitid(P_PID, static_cast<id_t>(pid_), &ended, WEXITED | WNOHANG | WNOWAIT) == 0 &&
         ended.si_pid == 0 && system_clock().steady() < deadline) {
    system_clock().sleep(0.001);
  }
  return ended.si_pid != 0 && ended.si_code != CLD_EXITED ? std::optional(ended) : std::nullopt;
}

void TemplateProcess::read_messages() {
  channel_->fill();
  while (const std::optional<Value> message = channel_->pop()) {
    if (message->at("op") == "ready") {
      const std::string& spawn_reason = message->at("spawn_reason").string();
      state_ = spawn_reason.empty() ? State::kForksWorkers : State::kSpawnsWorkers;
      callbacks_.on_ready(spawn_reason);
      send_launches();
    } else {
      callbacks_.on_worker_ended(
          message->at("worker").count(),
          {message->at("how").string(), message->at("interrupted").boolean()});
    }
  }
  if (!channel_->closed()) return;
  watch_.reset();
  // The callback is copied, since it destroys this object.
  const std::function<void()> on_died = callbacks_.on_died;
  on_died();
}

}  // namespace waypost
