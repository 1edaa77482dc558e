#pragma once

#include <cstdint>
#include <string>

#include "base/value.h"

namespace waypost {

enum class Liveness : std::uint8_t { kAlive, kDead, kUnknown };

// Identifies one process across pid reuse, containers and reboots. It is a plain value.
struct ProcessIdentity {
  std::string host;
  std::string machine_id;
  std::string boot_id;
  std::uint64_t pid_namespace = 0;
  std::int64_t pid = 0;
  std::string start_ticks;

  static ProcessIdentity current();
  static ProcessIdentity from_value(const Value& value);
  Value to_value() const;

  // Returns what the kernel can prove about this process to `observer`, which runs on this machine.
  Liveness liveness(const ProcessIdentity& observer) const;

  // Kills the process if it provably runs here, and waits a few seconds at most for it to end.
  void kill_if_alive() const;
};

}  // namespace waypost
