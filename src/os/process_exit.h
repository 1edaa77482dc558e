#pragma once

#include <csignal>
#include <string>

namespace waypost {

// How a child process ended.
struct ProcessExit {
  std::string how;           // It completes the sentence "The trial's process ...".
  bool interrupted = false;  // A signal from outside came, so the trial is not at fault.
};

// Interprets the result of waitid.
ProcessExit process_exit_of(const siginfo_t& ended);

// Has this process exit at the SIGTERM of that one, and ignore any other's. The programs
// that it starts are not affected.
void obey_only_termination_from(int pid);

}  // namespace waypost
