#pragma once

#include <cstddef>
#include <span>

#include "base/descriptor.h"

namespace waypost {

// Anonymous shared memory, mapped into this process. It is a memfd, so the size of /dev/shm does
// not limit it, and it lasts as long as any process holds its descriptor.
class SharedBuffer {
 public:
  static SharedBuffer create(std::size_t size);
  SharedBuffer(Descriptor descriptor, std::size_t size);
  SharedBuffer(SharedBuffer&& other) noexcept;
  SharedBuffer& operator=(SharedBuffer&&) = delete;
  SharedBuffer(const SharedBuffer&) = delete;
  SharedBuffer& operator=(const SharedBuffer&) = delete;
  ~SharedBuffer();

  std::span<char> bytes() const { return bytes_; }
  int descriptor() const { return descriptor_.get(); }
  // Frees the memory even where other processes still map it.
  void discard_pages() const;

 private:
  Descriptor descriptor_;
  std::span<char> bytes_;
};

}  // namespace waypost
