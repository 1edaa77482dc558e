#pragma once

#include <span>
#include <string>

#include "store/state.h"

namespace waypost {

// The layout of a state in one buffer: the length of its description, the description, and then the
// tensors. Each tensor is aligned to 64 bytes, or to a block if it is large. The state must outlive
// the plan. It is thread-safe.
class SnapshotPlan {
 public:
  explicit SnapshotPlan(const StateView& state);

  std::uint64_t bytes() const { return offsets_.back(); }
  // Copies the state, which is all that training waits for. Returns the pipe to store in
  // PooledBuffer::filling.
  Descriptor copy_into(SharedBuffer& buffer, std::size_t threads) const;

 private:
  const StateView& state_;
  std::string description_;
  std::vector<std::uint64_t> offsets_;  // The offset of each tensor, and then that of the end.
};

// The result points into `buffer`. Throws if the buffer does not hold a whole snapshot.
StateView read_snapshot(std::string_view buffer);

}  // namespace waypost
