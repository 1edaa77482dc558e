#include "os/process_identity.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "base/clock.h"
#include "base/text.h"
#include "os/machine.h"

namespace waypost {
namespace {

// A process that is stuck in the kernel may never end.
constexpr double kKillWaitSeconds = 5;
constexpr double kKillPollSeconds = 0.01;

struct ProcessStatus {
  bool exited = false;
  std::string start_ticks;  // It is empty if /proc does not show the process.
};

ProcessStatus read_status(std::int64_t pid) {
  // qemu makes up an emulated process's own /proc/PID/stat, with another start for each thread.
  const std::string line = read_kernel_file(text("/proc/{0}/task/{0}/stat", pid));
  // The command name before ')' may itself hold spaces.
  const std::vector<std::string_view> fields =
      split(std::string_view(line).substr(line.rfind(')') + 1), ' ');
  constexpr std::size_t kStartField = 20;
  if (fields.size() <= kStartField) return {};
  return {fields[1] == "Z" || fields[1] == "X", std::string(fields[kStartField])};
}

}  // namespace

ProcessIdentity ProcessIdentity::current() {
  struct stat pid_namespace{};
  ::stat("/proc/self/ns/pid", &pid_namespace);
  return {.host = host_name(),
          .machine_id = read_kernel_file("/etc/machine-id"),
          .boot_id = read_kernel_file("/proc/sys/kernel/random/boot_id"),
          .pid_namespace = pid_namespace.st_ino,
          .pid = ::getpid(),
          .start_ticks = read_status(::getpid()).start_ticks};
}

ProcessIdentity ProcessIdentity::from_value(const Value& value) {
  return {.host = value.at("host").string(),
          .machine_id = value.at("machine_id").string(),
          .boot_id = value.at("boot_id").string(),
          .pid_namespace = value.at("pid_namespace").count(),
          .pid = value.at("pid").integer(),
          .start_ticks = value.at("start_ticks").string()};
}

Value ProcessIdentity::to_value() const {
  return Value::Map{{"host", host},       {"machine_id", machine_id},
                    {"boot_id", boot_id}, {"pid_namespace", pid_namespace},
                    {"pid", pid},         {"start_ticks", start_ticks}};
}

Liveness ProcessIdentity::liveness(const ProcessIdentity& observer) const {
  if (boot_id.empty() || observer.boot_id.empty() || pid <= 0) return Liveness::kUnknown;
  if (boot_id != observer.boot_id) {
    const bool rebooted =
        !machine_id.empty() && machine_id == observer.machine_id && host == observer.host;
    return rebooted ? Liveness::kDead : Liveness::kUnknown;
  }
  if (pid_namespace != observer.pid_namespace) return Liveness::kUnknown;
  if (::kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH) return Liveness::kDead;
  const ProcessStatus status = read_status(pid);
  if (status.start_ticks.empty()) return Liveness::kUnknown;
  return status.exited || status.start_ticks != start_ticks ? Liveness::kDead : Liveness::kAlive;
}

void ProcessIdentity::kill_if_alive() const {
  const ProcessIdentity self = current();
  if (liveness(self) != Liveness::kAlive) return;
  ::kill(static_cast<pid_t>(pid), SIGKILL);
  Clock& clock = system_clock();
  const double deadline = clock.steady() + kKillWaitSeconds;
  while (liveness(self) == Liveness::kAlive && clock.steady() < deadline) {
    clock.sleep(kKillPollSeconds);
  }
}

}  // namespace waypost
