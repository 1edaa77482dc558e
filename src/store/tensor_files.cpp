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

constexpr std::uint64_t kGroupFileBytes = 16U << 20U;
constexpr std::size_t kGroupFileTensors = 50'000;  // safetensors limits a header to 100 MB.

// Returns the size from which a tensor gets its own file. Every file costs an fsync, so the
// threshold rises with the size of the state.
std::uint64_t own_file_bytes(const StateView& state) {
  std::uint64_t total = 0;
  for (const TensorSpec& tensor : state.tensors) total += tensor.bytes();
  return std::clamp<std::uint64_t>(std::bit_floor(total / 512), 128U << 10U, 4U << 20U);
}

}  // namespace

TensorFile plan_tensor_file(const StateView& state, std::string name,
                            std::vector<std::size_t> tensors, const Value& metadata) {
  // The format allows no gaps, so only this order keeps every tensor aligned.
  std::ranges::stable_sort(tensors, std::greater(),
                           [&](std::size_t index) { return state.tensors[index].element_bits(); });
  TensorFile file{.name = std::move(name), .tensors = std::move(tensors)};
  Value::Map entries;
  if (!metadata.is_null()) entries.emplace_back("__metadata__", metadata);
  for (const std::size_t index : file.tensors) {
    const TensorSpec& spec = state.tensors[index];
    file.offsets.push_back(file.size);
    file.size += spec.bytes();
    entries.emplace_back(spec.name,
                         Value::Map{{"dtype", spec.dtype},
                                    {"shape", Value::list_of(spec.shape)},
                                    {"data_offsets", Value::List{file.offsets.back(), file.size}}});
  }
  std::uint64_t length = 0;
  file.header.resize(sizeof length);
  append_json(file.header, std::move(entries));
  const std::size_t alignment = file.size >= kDirectWriteBytes ? kBlockBytes : 64;
  file.header.resize((file.header.size() + alignment - 1) / alignment * alignment, ' ');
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
  for (std::size_t index = 0; index < state.tensors.size(); ++index) {
    const std::uint64_t bytes = state.tensors[index].bytes();
    if (bytes >= large) {
      add({index});
      continue;
    }
    small.push_back(index);
    small_bytes += bytes;
    if (small_bytes >= kGroupFileBytes || small.size() == kGroupFileTensors) {
      add(std::exchange(small, {}));
      small_bytes = 0;
    }
  }
  if (!small.empty()) add(std::move(small));
  return files;
}

StoredState locate_tensors(const StateView& state, const std::vector<TensorFile>& files,
                           std::size_t first) {
  StoredState stored{state.structure, std::vector<StoredTensor>(state.tensors.size())};
  for (std::size_t i = 0; i < files.size(); ++i) {
    for (std::size_t k = 0; k < files[i].tensors.size(); ++k) {
      const std::size_t tensor = files[i].tensors[k];
      stored.tensors[tensor] = {state.tensors[tensor], first + i, files[i].offsets[k]};
    }
  }
  return stored;
}

TensorFileContents::TensorFileContents(const StateView& state, const TensorFile& file)
    : file_(file), parts_{file.header} {
  // The views in parts_ must stay valid.
  if (state.device.fetch) fetched_.reserve(file.tensors.size());
  for (const std::size_t tensor : file.tensors) {
    if (state.is_on_device(tensor)) {
      state.copy_tensor(tensor, fetched_.emplace_back(state.tensors[tensor].bytes(), '\0').data());
      parts_.emplace_back(fetched_.back());
    } else {
      parts_.push_back(state.data[tensor]);
    }
  }
}

FileEntry TensorFileContents::entry() const {
  Hasher hasher;
  for (const std::string_view part : parts_) hasher.update(part);
  return {file_.name, file_.size, hasher.digest().hex()};
}

}  // namespace waypost
