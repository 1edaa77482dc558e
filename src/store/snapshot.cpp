#include "store/snapshot.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/json.h"
#include "base/threads.h"

namespace waypost {
namespace {

constexpr std::uint64_t kLengthBytes = sizeof(std::uint64_t);
// What a thread copies at a time; a smaller state is not worth starting a thread for.
constexpr std::uint64_t kSliceBytes = 8U << 20U;

std::uint64_t aligned(std::uint64_t offset) { return (offset + 63) / 64 * 64; }

}  // namespace

SnapshotPlan::SnapshotPlan(const StateView& state) : state_(state) {
  // Written in pieces: building one Value of it all would copy the structure.
  description_ = "[";
  append_json(description_, state.structure);
  for (const TensorSpec& tensor : state.tensors) {
    description_ += ',';
    append_json(description_, tensor.to_value());
  }
  description_ += ']';
  offsets_.push_back(aligned(kLengthBytes + description_.size()));
  for (const std::string_view data : state.data) {
    offsets_.push_back(aligned(offsets_.back() + data.size()));
  }
}

void SnapshotPlan::copy_into(std::span<char> buffer, std::size_t threads) const {
  if (buffer.size() < bytes()) refuse("The snapshot does not fit its buffer.");
  const std::uint64_t length = description_.size();
  std::memcpy(buffer.data(), &length, kLengthBytes);
  description_.copy(buffer.data() + kLengthBytes, length);

  const std::uint64_t first = offsets_.front();
  parallel_for((bytes() - first + kSliceBytes - 1) / kSliceBytes, threads, [&](std::size_t slice) {
    const std::uint64_t begin = first + slice * kSliceBytes;
    const std::uint64_t end = begin + kSliceBytes;
    auto i = static_cast<std::size_t>(std::ranges::upper_bound(offsets_, begin) - offsets_.begin());
    for (--i; i < state_.data.size() && offsets_[i] < end; ++i) {
      const std::uint64_t from = std::max(begin, offsets_[i]);
      const std::uint64_t to = std::min(end, offsets_[i] + state_.data[i].size());
      if (from >= to) continue;
      std::memcpy(buffer.data() + from, state_.data[i].data() + (from - offsets_[i]), to - from);
    }
  });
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
  std::uint64_t offset = aligned(kLengthBytes + length);
  for (const Value& tensor : std::span(parts).subspan(1)) {
    state.tensors.push_back(TensorSpec::from_value(tensor));
    state.data.push_back(slice(offset, state.tensors.back().bytes()));
    offset = aligned(offset + state.data.back().size());
  }
  return state;
}

}  // namespace waypost
