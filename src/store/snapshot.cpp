#include "store/snapshot.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/fail.h"
#include "base/json.h"
#include "base/threads.h"
#include "fs/filesystem.h"

namespace waypost {
namespace {

constexpr std::uint64_t kLengthBytes = sizeof(std::uint64_t);
// A thread copies this much at a time. A smaller state is not worth starting a thread for.
constexpr std::uint64_t kSliceBytes = 8U << 20U;

// A state this large does not fit the processor's caches anyway.
constexpr std::uint64_t kUncachedFromBytes = 32U << 20U;

// Returns where a tensor of `size` bytes starts, if the previous one ends at `end`.
std::uint64_t place_after(std::uint64_t end, std::uint64_t size) {
  const std::uint64_t alignment = size >= kDirectWriteBytes ? kBlockBytes : 64;
  return (end + alignment - 1) / alignment * alignment;
}

// Stores that bypass the cache need not read the destination first, which saves a third of the
// time. `to` is on a 64-byte boundary.
void copy_uncached(char* to, const char* from, std::size_t size) {
  std::size_t done = 0;
#ifdef __SSE2__
  for (; done + 64 <= size; done += 64) {
    const auto* in = reinterpret_cast<const __m128i*>(from + done);
    auto* out = reinterpret_cast<__m128i*>(to + done);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) _mm_stream_si128(out + i, _mm_loadu_si128(in + i));
  }
  _mm_sfence();
#endif
  std::memcpy(to + done, from + done, size - done);
}

}  // namespace

SnapshotPlan::SnapshotPlan(const StateView& state) : state_(state) {
  // The JSON is written in pieces, because building one Value would copy the structure.
  description_ = "[";
  append_json(description_, state.structure);
  for (const TensorSpec& tensor : state.tensors) {
    description_ += ',';
    append_json(description_, tensor.to_value());
  }
  description_ += ']';
  std::uint64_t end = kLengthBytes + description_.size();
  for (const TensorSpec& tensor : state.tensors) {
    const std::uint64_t size = tensor.bytes();
    end = offsets_.emplace_back(place_after(end, size)) + size;
  }
  offsets_.push_back(end);
}

Descriptor SnapshotPlan::copy_into(SharedBuffer& buffer, std::size_t threads) const {
  if (buffer.bytes().size() < bytes()) refuse("The snapshot does not fit its buffer.");
  char* const start = buffer.bytes().data();
  const std::uint64_t length = description_.size();
  std::memcpy(start, &length, kLengthBytes);
  description_.copy(start + kLengthBytes, length);

  const std::uint64_t warm = buffer.exchange_warm_bytes(bytes());
  std::uint64_t work = bytes() - std::min(warm, bytes());
  for (const std::string_view data : state_.data) work += data.size();
  threads = std::min<std::uint64_t>(threads, 1 + work / kSliceBytes);
  parallel_for((bytes() + kSliceBytes - 1) / kSliceBytes, threads, [&](std::size_t slice) {
    const std::uint64_t begin = slice * kSliceBytes;
    const std::uint64_t end = std::min(begin + kSliceBytes, bytes());
    if (end > warm) buffer.prefault(begin, end - begin);
    auto i = static_cast<std::size_t>(std::ranges::upper_bound(offsets_, begin) - offsets_.begin());
    for (i -= i > 0 ? 1 : 0; i < state_.data.size() && offsets_[i] < end; ++i) {
      const std::uint64_t from = std::max(begin, offsets_[i]);
      const std::uint64_t to = std::min(end, offsets_[i] + state_.data[i].size());
      if (from >= to) continue;
      const char* source = state_.data[i].data() + (from - offsets_[i]);
      if (bytes() >= kUncachedFromBytes) {
        copy_uncached(start + from, source, to - from);
      } else {
        std::memcpy(start + from, source, to - from);
      }
    }
  });
  return state_.device.snapshot ? state_.device.snapshot(buffer, offsets_) : Descriptor();
}

StateView read_snapshot(std::string_view buffer) {
  const auto slice = [buffer](std::uint64_t offset, std::uint64_t size) {
    if (offset > buffer.size() || size > buffer.size() - offset) {
      refuse("The snapshot is larger than its buffer.");
    }
    return buffer.substr(offset, size);
  };
  std::uint64_t length = 0;
  std::memcpy(&length, slice(0, kLengthBytes).data(), kLengthBytes);
  Value description = parse_json(slice(kLengthBytes, length));
  Value::List& parts = description.list();
  if (parts.empty()) refuse("The snapshot has no structure.");

  StateView state{.structure = std::move(parts.front())};
  std::uint64_t end = kLengthBytes + length;
  std::unordered_set<std::string_view> names{"__metadata__"};
  for (const Value& tensor : std::span(parts).subspan(1)) {
    // Other readers of safetensors would refuse the file, or lose a tensor.
    if (const std::string& name = tensor.at("name").string();
        !is_utf8(name) || !names.insert(name).second) {
      refuse("The snapshot's tensor name {} is a duplicate, is reserved, or is not UTF-8.",
             preview(name));
    }
    const std::uint64_t size = state.tensors.emplace_back(TensorSpec::from_value(tensor)).bytes();
    const std::uint64_t offset = place_after(end, size);
    state.data.push_back(slice(offset, size));
    end = offset + size;
  }
  return state;
}

}  // namespace waypost
