#pragma once

#include <span>
#include <string>

#include "store/state.h"

namespace waypost {

// A state laid out for one buffer: the length of its description, the description, then each
// tensor on a 64-byte boundary, or a large one on a block's. The copy is all that training waits
// for.
class SnapshotPlan {
 public:
  explicit SnapshotPlan(const StateView& state);

  std::uint64_t bytes() const { return offsets_.back(); }
  // Returns what PooledBuffer::filling is to be.
  Descriptor copy_into(SharedBuffer& buffer, std::size_t threads) const;

 private:
  const StateView& state_;
  std::string description_;
  std::vector<std::uint64_t> offsets_;  // Of each tensor, then of the end.
};

// The result points into `buffer`. Throws if the buffer does not hold a whole snapshot.
StateView read_snapshot(std::string_view buffer);

}  // namespace waypost
