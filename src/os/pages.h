#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace waypost {

inline constexpr std::size_t kHugePageBytes = 2U << 20U;

inline std::size_t bytes_to_huge_page(const void* address) {
  return -reinterpret_cast<std::uintptr_t>(address) % kHugePageBytes;
}

// Faulting in fresh memory takes longer than filling it, unless the pages are huge.
inline void prefer_huge_pages(char* start, std::size_t size) {
  const std::size_t skip = bytes_to_huge_page(start);
  if (size < skip + kHugePageBytes) return;
  ::madvise(start + skip, (size - skip) / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
}

// Moves a range onto huge pages at once. False on kernels before 6.1, or if none is free.
inline bool collapse_to_huge_pages(void* start, std::size_t size) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older headers lack.
  return ::madvise(start, size, kCollapse) == 0;
}

}  // namespace waypost
