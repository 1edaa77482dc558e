#include "store/tensor_files.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/hash.h"
#include "base/json.h"
#include "base/text.h"

namespace waypost {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr std::uint64_t kSharedFileBytes = 16U << 20U;
constexpr std::size_t kSharedFileTensors = 50'000;  // safetensors limits a header to 100 MB.
constexpr std::size_t kWriteBytes = 8U << 20U;
constexpr std::size_t kGatherBytes = 256U << 10U;

// Every file costs an fsync, so the bar for a file of one's own rises with the size of the state.
std::uint64_t own_file_bytes(const StateView& state) {
  std::uint64_t total = 0;
  for (const std::string_view data : state.data) total += data.size();
  return std::clamp<std::uint64_t>(std::bit_floor(total / 512), 128U << 10U, 4U << 20U);
}

}  // namespace

std::string TensorFile::hash(const StateView& state) const {
  Hasher hasher;
  hasher.update(header);
  for (const std::size_t index : tensors) hasher.update(state.data[index]);
  return hasher.digest().hex();
}

void TensorFile::write(const StateView& state, File& file) const {
  std::string gathered = header;
  for (const std::size_t index : tensors) {
    std::string_view data = state.data[index];
    if (gathered.size() + data.size() > kGatherBytes) file.append(std::exchange(gathered, {}));
    for (; data.size() > kGatherBytes; data.remove_prefix(std::min(data.size(), kWriteBytes))) {
      file.append(data.substr(0, kWriteBytes));
      file.start_sync();
    }
    gathered += data;
  }
  file.append(gathered);
}

TensorFile plan_tensor_file(const StateView& state, std::string name,
                            std::vector<std::size_t> tensors) {
  // The format allows no gaps, so only this order keeps every tensor aligned.
  std::ranges::stable_sort(tensors, std::greater(),
                           [&](std::size_t index) { return state.tensors[index].element_bits(); });
  TensorFile file{.name = std::move(name), .tensors = std::move(tensors)};
  Value::Map entries;
  for (const std::size_t index : file.tensors) {
    const TensorSpec& spec = state.tensors[index];
    file.offsets.push_back(file.size);
    file.size += state.data[index].size();
    entries.emplace_back(spec.name,
                         Value::Map{{"dtype", spec.dtype},
                                    {"shape", Value::list_of(spec.shape)},
                                    {"data_offsets", Value::List{file.offsets.back(), file.size}}});
  }
  std::uint64_t length = 0;
  file.header.resize(sizeof length);
  append_json(file.header, std::move(entries));
  file.header.resize((file.header.size() + 63) / 64 * 64, ' ');
  length = file.header.size() - sizeof length;
  std::memcpy(file.header.data(), &length, sizeof length);
  for (std::uint64_t& offset : file.offsets) offset += file.header.size();
  file.size += file.header.size();
  return file;
}

std::vector<TensorFile> plan_tensor_files(const StateView& state) {
  std::vector<TensorFile> files;
  const auto add = [&](std::vector<std::size_t> tensors) {
    files.push_back(
        plan_tensor_file(state, text("state-{:05}.safetensors", files.size()), std::move(tensors)));
  };
  const std::uint64_t large = own_file_bytes(state);
  std::vector<std::size_t> small;
  std::uint64_t small_bytes = 0;
  for (std::size_t index = 0; index < state.data.size(); ++index) {
    if (state.data[index].size() >= large) {
      add({index});
      continue;
    }
    small.push_back(index);
    small_bytes += state.data[index].size();
    if (small_bytes >= kSharedFileBytes || small.size() == kSharedFileTensors) {
      add(std::exchange(small, {}));
      small_bytes = 0;
    }
  }
  if (!small.empty()) add(std::move(small));
  return files;
}

}  // namespace waypost
