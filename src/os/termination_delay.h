#pragma once

namespace waypost {

// While any of these exists, a SIGTERM that would end the process waits until the last is
// destroyed. A program that handles or ignores SIGTERM itself is not affected. Any thread may
// create and destroy one.
class TerminationDelay {
 public:
  // Once a SIGTERM is waiting, this never returns, so that new work cannot put the end off.
  TerminationDelay();
  ~TerminationDelay();
  TerminationDelay(const TerminationDelay&) = delete;
  TerminationDelay& operator=(const TerminationDelay&) = delete;
};

}  // namespace waypost
