#pragma once

#include <csignal>
#include <string>

namespace waypost {

struct ProcessExit {
  std::string how;           // Completes "The trial's process ...".
  bool interrupted = false;  // From outside, through no fault of the trial's.
};

// From what waitid gives.
ProcessExit process_exit_of(const siginfo_t& ended);

}  // namespace waypost
