#include "os/process_exit.h"

#include <unistd.h>

#include <map>

#include "base/text.h"

namespace waypost {

ProcessExit process_exit_of(const siginfo_t& ended) {
  const int status = ended.si_status;
  if (ended.si_code == CLD_EXITED) return {text("exited with code {}", status)};
  static const std::map<int, std::string_view> known = {
      {SIGSEGV, "SIGSEGV (segmentation fault)"},
      {SIGABRT, "SIGABRT (aborted)"},
      {SIGBUS, "SIGBUS (bus error)"},
      {SIGILL, "SIGILL (illegal instruction)"},
      {SIGFPE, "SIGFPE (arithmetic error)"},
      {SIGTERM, "SIGTERM"},
      {SIGHUP, "SIGHUP"},
      {SIGKILL, "SIGKILL, which often means that the machine ran out of memory"}};
  const auto name = known.find(status);
  return {name == known.end() ? text("was killed by signal {}", status)
                              : text("was killed by {}", name->second),
          status == SIGTERM || status == SIGINT || status == SIGUSR1 || status == SIGHUP};
}

void obey_only_termination_from(int pid) {
  static volatile std::sig_atomic_t obeyed = 0;
  obeyed = pid;
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int /*number*/, siginfo_t* info, void* /*context*/) {
    if (info->si_pid == obeyed) ::_exit(0);
  };
  ::sigaction(SIGTERM, &action, nullptr);
}

}  // namespace waypost
