#include "store/shared_buffer.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/fail.h"
#include "base/threads.h"
#include "os/huge_pages.h"

namespace waypost {
namespace {

// Reserves and returns an address where `size` bytes can be mapped with huge pages.
char* reserve_aligned(std::size_t size) {
  const auto page = static_cast<std::size_t>(::getpagesize());
  size = (size + page - 1) / page * page;
  void* reserved =
      ::mmap(nullptr, size + kHugePageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (reserved == MAP_FAILED) fail_system("map shared memory for a snapshot");
  const std::size_t before = bytes_to_huge_page(reserved);
  char* start = static_cast<char*>(reserved) + before;
  ::munmap(reserved, before);
  ::munmap(start + size, kHugePageBytes - before);
  return start;
}

}  // namespace

SharedBuffer SharedBuffer::create(std::size_t size, Access access) {
  if (access == Access::kThisProcess) return {Descriptor(), size};
  Descriptor memory(::memfd_create("waypost-snapshot", MFD_CLOEXEC));
  if (!memory.valid() || ::ftruncate(memory.get(), static_cast<off_t>(size)) != 0) {
    fail_system("create shared memory for a snapshot");
  }
  return {std::move(memory), size};
}

SharedBuffer::SharedBuffer(Descriptor descriptor, std::size_t size)
    : descriptor_(std::move(descriptor)) {
  const int kind = descriptor_.valid() ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
  void* start = ::mmap(reserve_aligned(size), size, PROT_READ | PROT_WRITE, kind | MAP_FIXED,
                       descriptor_.get(), 0);
  if (start == MAP_FAILED) fail_system("map shared memory for a snapshot");
  bytes_ = {static_cast<char*>(start), size};
  // Both calls are hints. Child processes, such as data loaders, have no use for snapshots.
  ::madvise(start, size, MADV_HUGEPAGE);
  ::madvise(start, size, MADV_DONTFORK);
}

SharedBuffer::SharedBuffer(SharedBuffer&& other) noexcept
    : descriptor_(std::move(other.descriptor_)),
      bytes_(std::exchange(other.bytes_, {})),
      warm_bytes_(other.warm_bytes_) {}

SharedBuffer::~SharedBuffer() {
  // In a forked child, something else may be mapped at that address.
  if (!bytes_.empty() && pid_ == ::getpid()) ::munmap(bytes_.data(), bytes_.size());
}

// Shared memory rarely gets huge pages by itself, and small ones fault in three times slower.
void SharedBuffer::prefault(std::size_t offset, std::size_t size) const {
  if (!descriptor_.valid()) return;
  const std::size_t end = std::min(offset + size, bytes_.size());
  for (; offset + kHugePageBytes <= end; offset += kHugePageBytes) {
    // Only a range with a page in it can be collapsed.
    [[maybe_unused]] const char touched = *static_cast<volatile const char*>(&bytes_[offset]);
    if (!collapse_to_huge_pages(&bytes_[offset], kHugePageBytes)) return;
  }
}

void SharedBuffer::warm(std::size_t size, std::size_t threads) {
  size = std::min(size, bytes_.size());
  if (exchange_warm_bytes(size) >= size) return;
  const auto page = static_cast<std::size_t>(::getpagesize());
  parallel_for((size + kHugePageBytes - 1) / kHugePageBytes, threads, [&](std::size_t slice) {
    const std::size_t begin = slice * kHugePageBytes;
    const std::size_t end = std::min(begin + kHugePageBytes, size);
    prefault(begin, end - begin);
    for (std::size_t at = begin; at < end; at += page)
      *static_cast<volatile char*>(&bytes_[at]) = 0;
  });
}

void SharedBuffer::discard_pages() const {
  if (!descriptor_.valid()) return;
  ::fallocate(descriptor_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
              static_cast<off_t>(bytes_.size()));
}

}  // namespace waypost
