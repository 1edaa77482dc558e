#include "store/buffer_pool.h"

#include <algorithm>

#include "base/machine.h"

namespace waypost {
namespace {

// Each buffer costs a descriptor.
constexpr std::size_t kMaxBuffers = 128;
constexpr std::uint64_t kSlackBytes = 64U << 10U;

bool is_free(const BufferHold& buffer) { return buffer.use_count() == 1; }

}  // namespace

std::uint64_t BufferPool::default_cap() { return allowed_memory_bytes() / 4; }

BufferHold BufferPool::try_acquire(std::uint64_t bytes, std::uint64_t user) {
  const BufferHold* best = nullptr;
  const auto cost = [user](const BufferHold& buffer) {
    return std::pair(buffer->last_user != user, buffer->memory.bytes().size());
  };
  for (const BufferHold& buffer : buffers_) {
    if (!is_free(buffer) || buffer->memory.bytes().size() < bytes) continue;
    if (best == nullptr || cost(buffer) < cost(*best)) best = &buffer;
  }
  if (best != nullptr) {
    (*best)->last_user = user;
    return *best;
  }
  // Free buffers that are too small go first, or a growing state would leave a trail of them.
  while (evict_one()) {
  }
  const std::uint64_t room = cap_bytes_ - allocated_bytes();
  if (bytes > room || buffers_.size() == kMaxBuffers) return nullptr;
  // The slack absorbs the small growth of counters and histories between saves.
  const std::uint64_t size = std::min(room, bytes + kSlackBytes);
  return buffers_.emplace_back(
      std::make_shared<PooledBuffer>(PooledBuffer{++next_id_, SharedBuffer::create(size), user}));
}

std::uint64_t BufferPool::allocated_bytes() const {
  std::uint64_t total = 0;
  for (const BufferHold& buffer : buffers_) total += buffer->memory.bytes().size();
  return total;
}

bool BufferPool::evict_one() {
  const auto free = std::ranges::find_if(buffers_, is_free);
  if (free == buffers_.end()) return false;
  (*free)->memory.discard_pages();
  buffers_.erase(free);
  return true;
}

}  // namespace waypost
