#include "store/buffer_pool.h"

#include <poll.h>

#include <algorithm>
#include <atomic>

#include "base/fail.h"
#include "os/machine.h"

namespace waypost {
namespace {

// Each buffer costs a descriptor.
constexpr std::size_t kMaxBuffers = 128;
constexpr std::uint64_t kSlackBytes = 64U << 10U;

bool is_free(const BufferHold& buffer) {
  if (buffer.use_count() > 1) return false;
  std::atomic_thread_fence(std::memory_order_acquire);
  return !buffer->is_filling();
}

// The byte stays in the pipe, so that any number of threads can ask.
int poll_pipe(const Descriptor& pipe, int timeout_ms) {
  pollfd request{.fd = pipe.get(), .events = POLLIN};
  while (::poll(&request, 1, timeout_ms) < 0 && errno == EINTR) {
  }
  return request.revents;
}

}  // namespace

bool PooledBuffer::is_filling() const { return filling.valid() && poll_pipe(filling, 0) == 0; }

std::string_view PooledBuffer::contents() const {
  if (filling.valid() && (poll_pipe(filling, -1) & POLLIN) == 0) {
    fail(ErrorKind::kRuntime, "The copy from the GPU failed, or its process ended first.");
  }
  return {memory.bytes().data(), memory.bytes().size()};
}

std::uint64_t BufferPool::default_cap() { return allowed_memory_bytes() / 4; }

BufferHold BufferPool::try_acquire(std::uint64_t bytes, std::uint64_t user,
                                   SharedBuffer::Access access) {
  const BufferHold* best = nullptr;
  const auto cost = [user](const BufferHold& buffer) {
    return std::pair(buffer->last_user != user, buffer->memory.bytes().size());
  };
  for (const BufferHold& buffer : buffers_) {
    if (!is_free(buffer) || buffer->memory.bytes().size() < bytes) continue;
    if (access == SharedBuffer::Access::kShared && buffer->memory.descriptor() < 0) continue;
    if (best == nullptr || cost(buffer) < cost(*best)) best = &buffer;
  }
  if (best != nullptr) {
    (*best)->last_user = user;
    (*best)->filling = Descriptor();
    return *best;
  }
  // The free buffers are too small. They are released, or a growing state would accumulate them.
  free_unused();
  const std::uint64_t available = cap_bytes_ - allocated_bytes();
  if (bytes > available || buffers_.size() == kMaxBuffers) return nullptr;
  // The slack absorbs the small growth of counters and histories between saves.
  const std::uint64_t size = std::min(available, bytes + kSlackBytes);
  return buffers_.emplace_back(std::make_shared<PooledBuffer>(
      PooledBuffer{++next_id_, SharedBuffer::create(size, access), user}));
}

std::uint64_t BufferPool::allocated_bytes() const {
  std::uint64_t total = 0;
  for (const BufferHold& buffer : buffers_) total += buffer->memory.bytes().size();
  return total;
}

void BufferPool::free_unused() {
  std::erase_if(buffers_, [](const BufferHold& buffer) {
    if (!is_free(buffer)) return false;
    buffer->memory.discard_pages();
    return true;
  });
}

}  // namespace waypost
