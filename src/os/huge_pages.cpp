#include "os/huge_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <set>

#include "base/fail.h"
#include "os/machine.h"

namespace waypost {
namespace {

constexpr std::chrono::milliseconds kPeriod(100);

// Collapsing a range with holes would fill them, and so cost memory.
bool is_nearly_full(void* start) {
  std::vector<unsigned char> pages(kHugePageBytes / static_cast<std::size_t>(::getpagesize()));
  if (::mincore(start, kHugePageBytes, pages.data()) != 0) return false;
  const auto resident =
      std::ranges::count_if(pages, [](unsigned page) { return (page & 1U) != 0; });
  return static_cast<std::size_t>(resident) >= pages.size() * 7 / 8;
}

void collapse_full_ranges(std::set<std::uintptr_t>& done, const std::stop_token& stop) {
  const std::string maps = read_kernel_file("/proc/self/maps");
  for (const std::string_view line : split(maps, '\n')) {
    if (line.find(" rw-p 00000000 00:00 0") == std::string_view::npos) continue;
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    const char* dash = std::from_chars(line.begin(), line.end(), begin, 16).ptr;
    std::from_chars(dash + 1, line.end(), end, 16);
    for (begin += -begin % kHugePageBytes; begin + kHugePageBytes <= end; begin += kHugePageBytes) {
      if (stop.stop_requested()) return;
      void* start = reinterpret_cast<void*>(begin);  // NOLINT(performance-no-int-to-ptr)
      if (done.contains(begin) || !is_nearly_full(start)) continue;
      if (collapse_to_huge_pages(start, kHugePageBytes)) done.insert(begin);
    }
  }
}

}  // namespace

std::size_t bytes_to_huge_page(const void* address) {
  return -reinterpret_cast<std::uintptr_t>(address) % kHugePageBytes;
}

void prefer_huge_pages(char* start, std::size_t size) {
  const std::size_t skip = bytes_to_huge_page(start);
  if (size < skip + kHugePageBytes) return;
  ::madvise(start + skip, (size - skip) / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
}

bool collapse_to_huge_pages(void* start, std::size_t size) {
  constexpr int kCollapse = 25;  // This is MADV_COLLAPSE, which older headers lack.
  return ::madvise(start, size, kCollapse) == 0;
}

HeapCollapser::HeapCollapser() {
  // It only saves time, so a process that may start no thread does without it.
  error_of([this] {
    thread_ = std::jthread([](const std::stop_token& stop) {
      std::set<std::uintptr_t> done;
      std::mutex mutex;
      std::unique_lock lock(mutex);
      std::condition_variable_any sleeper;
      while (!sleeper.wait_for(lock, stop, kPeriod, [&] { return stop.stop_requested(); })) {
        collapse_full_ranges(done, stop);
      }
    });
  });
}

}  // namespace waypost
