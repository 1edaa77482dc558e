#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "store/shared_buffer.h"

namespace waypost {

struct PooledBuffer {
  std::uint64_t id;
  SharedBuffer memory;
  std::uint64_t last_user = 0;
  // Valid if a device may still be copying into it: a pipe, which gets a byte when the copy is
  // whole and is closed without one if it failed.
  Descriptor filling;

  bool is_filling() const;
  // Waits for that copy to end. Throws if it failed.
  std::string_view contents() const;
};

// A hold on a buffer. The pool hands the buffer out again only when no hold is left.
using BufferHold = std::shared_ptr<PooledBuffer>;

// Snapshot buffers under a cap. They are reused because filling fresh pages costs several times
// the copy itself. Not thread-safe, though a hold may be dropped on any thread.
class BufferPool {
 public:
  explicit BufferPool(std::uint64_t cap_bytes) : cap_bytes_(cap_bytes) {}
  // A quarter of the memory that this process may use.
  static std::uint64_t default_cap();

  bool can_ever_hold(std::uint64_t bytes) const { return bytes <= cap_bytes_; }
  // Null while too much is held. Prefers a buffer that `user` had before and still has mapped.
  BufferHold try_acquire(std::uint64_t bytes, std::uint64_t user);
  void free_unused();
  std::uint64_t allocated_bytes() const;

 private:
  std::uint64_t cap_bytes_;
  std::uint64_t next_id_ = 0;
  std::vector<BufferHold> buffers_;
};

}  // namespace waypost
