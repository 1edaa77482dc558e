#include "store/shared_buffer.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/fail.h"

namespace waypost {

SharedBuffer SharedBuffer::create(std::size_t size) {
  Descriptor memory(::memfd_create("waypost-snapshot", MFD_CLOEXEC));
  if (!memory.valid() || ::ftruncate(memory.get(), static_cast<off_t>(size)) != 0) {
    fail_system("create shared memory for a snapshot");
  }
  return {std::move(memory), size};
}

SharedBuffer::SharedBuffer(Descriptor descriptor, std::size_t size)
    : descriptor_(std::move(descriptor)) {
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_.get(), 0);
  if (start == MAP_FAILED) fail_system("map shared memory for a snapshot");
  bytes_ = {static_cast<char*>(start), size};
  // Both are hints. Children, such as data loaders, have no use for snapshots.
  ::madvise(start, size, MADV_HUGEPAGE);
  ::madvise(start, size, MADV_DONTFORK);
}

SharedBuffer::SharedBuffer(SharedBuffer&& other) noexcept
    : descriptor_(std::move(other.descriptor_)), bytes_(std::exchange(other.bytes_, {})) {}

SharedBuffer::~SharedBuffer() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

void SharedBuffer::discard_pages() const {
  ::fallocate(descriptor_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
              static_cast<off_t>(bytes_.size()));
}

}  // namespace waypost
