#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/descriptor.h"

namespace waypost {

// Anonymous shared memory, mapped into this process. It is a memfd, so the size of /dev/shm does
// not limit it, and it lasts as long as any process holds its descriptor. This object owns one
// descriptor and one mapping. Its const methods are thread-safe.
class SharedBuffer {
 public:
  enum class Access : std::uint8_t {
    kShared,
    // The memory has no descriptor. It gets huge pages at once, and so is quicker to fill at first.
    kThisProcess,
  };

  static SharedBuffer create(std::size_t size, Access access = Access::kShared);
  SharedBuffer(Descriptor descriptor, std::size_t size);
  SharedBuffer(SharedBuffer&& other) noexcept;
  SharedBuffer& operator=(SharedBuffer&&) = delete;
  SharedBuffer(const SharedBuffer&) = delete;
  SharedBuffer& operator=(const SharedBuffer&) = delete;
  ~SharedBuffer();

  std::span<char> bytes() const { return bytes_; }
  int descriptor() const { return descriptor_.get(); }
  // Speeds up the first writes to a range, which must start on a multiple of kHugePageBytes.
  void prefault(std::size_t offset, std::size_t size) const;
  // Faults in the first `size` bytes, so that a copy into them runs at full speed. It may change
  // them.
  void warm(std::size_t size, std::size_t threads);
  // Returns how many bytes this mapping has written before, and counts `size` bytes as written.
  std::size_t exchange_warm_bytes(std::size_t size) {
    return std::exchange(warm_bytes_, std::max(warm_bytes_, size));
  }
  // Frees the memory even where other processes still map it.
  void discard_pages() const;

 private:
  Descriptor descriptor_;
  std::span<char> bytes_;
  std::size_t warm_bytes_ = 0;
  int pid_ = ::getpid();
};

}  // namespace waypost
