#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "store/shared_buffer.h"

namespace waypost {

// A snapshot buffer that a pool and its holders own together. One holder fills it, and any thread
// may then read it.
struct PooledBuffer {
  std::uint64_t id;
  SharedBuffer memory;
  std::uint64_t last_user = 0;
  // A pipe that is valid if a device may still be copying into the buffer. It receives a byte when
  // the copy is complete, and closes without one if the copy failed.
  Descriptor filling;

  bool is_filling() const;
  // Waits for the device's copy to end, and returns the bytes. Throws if the copy failed.
  std::string_view contents() const;
};

// A hold on a buffer. The pool hands the buffer out again only when no hold is left.
using BufferHold = std::shared_ptr<PooledBuffer>;

// A pool of snapshot buffers with a cap on their total size. Buffers are reused, because filling
// fresh pages costs several times the copy itself. It is not thread-safe, but any thread may drop a
// hold.
class BufferPool {
 public:
  explicit BufferPool(std::uint64_t cap_bytes) : cap_bytes_(cap_bytes) {}
  // Returns a quarter of the memory that this process may use.
  static std::uint64_t default_cap();

  bool can_ever_hold(std::uint64_t bytes) const { return bytes <= cap_bytes_; }
  // Returns null if the held buffers leave too little of the cap. It prefers a buffer that `user`
  // had before, and so still has mapped.
  BufferHold try_acquire(std::uint64_t bytes, std::uint64_t user,
                         SharedBuffer::Access access = SharedBuffer::Access::kShared);
  void free_unused();
  std::uint64_t allocated_bytes() const;

 private:
  std::uint64_t cap_bytes_;
  std::uint64_t next_id_ = 0;
  std::vector<BufferHold> buffers_;
};

}  // namespace waypost
