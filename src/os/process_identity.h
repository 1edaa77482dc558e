#pragma once

#include <cstdint>
#include <string>

#include "base/value.h"

namespace waypost {

enum class Liveness : std::uint8_t { kAlive, kDead, kUnknown };

// Names one process across pid reuse, containers and reboots.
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

  // What this machine's kernel can prove about it to `observer`.
  Liveness liveness(const ProcessIdentity& observer) const;
};

}  // namespace waypost
