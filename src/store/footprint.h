#pragma once

#include <cstdint>
#include <vector>

#include "base/value.h"

namespace waypost {

// The disk space that a checkpoint takes, in a form that lets a shared file be counted once. It is
// a plain value.
struct Footprint {
  struct SharedFile {
    std::uint64_t copy = 0;  // See FileEntry::copy.
    std::uint64_t bytes = 0;
  };

  std::uint64_t own_bytes = 0;
  std::vector<SharedFile> shared;

  Value to_value() const;
  static Footprint from_value(const Value& value);
};

}  // namespace waypost
