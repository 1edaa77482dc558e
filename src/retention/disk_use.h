#pragma once

#include "store/footprint.h"

namespace waypost {

struct CheckpointSize {
  std::uint64_t bytes = 0;
  std::uint64_t shared = 0;  // The part of `bytes` in files that another checkpoint has too.
};

// The space that some checkpoints take. It is a plain value.
struct DiskUse {
  static DiskUse of(const std::vector<const Footprint*>& footprints);

  std::vector<CheckpointSize> sizes;  // In the order of the footprints.
  std::uint64_t used = 0;             // A shared file counts once.
};

}  // namespace waypost
