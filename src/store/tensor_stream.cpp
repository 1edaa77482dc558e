#include "store/tensor_stream.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/fail.h"
#include "base/json.h"
#include "base/threads.h"
#include "fs/files.h"
#include "store/restore.h"

namespace waypost {
namespace {

// A slice's elements lie in the whole tensor as runs of equal length, at rising positions.
class SliceRuns {
 public:
  SliceRuns(std::span<const std::int64_t> whole, std::span<const std::int64_t> corner,
            std::span<const std::int64_t> extents) {
    std::uint64_t stride = 1;
    bool is_in_run = true;
    for (std::size_t axis = whole.size(); axis-- > 0;) {
      const auto extent = static_cast<std::uint64_t>(extents[axis]);
      first_ += static_cast<std::uint64_t>(corner[axis]) * stride;
      (is_in_run ? length_ : count_) *= extent;
      if (!is_in_run) outer_axes_.emplace_back(extent, stride);
      is_in_run = is_in_run && extents[axis] == whole[axis];
      stride *= static_cast<std::uint64_t>(whole[axis]);
    }
  }

  std::uint64_t length() const { return length_; }
  std::uint64_t count() const { return length_ == 0 ? 0 : count_; }

  std::uint64_t start(std::uint64_t run) const {
    std::uint64_t position = first_;
    for (const auto& [extent, stride] : outer_axes_) {
      position += run % extent * stride;
      run /= extent;
    }
    return position;
  }

  std::uint64_t first_to_end_after(std::uint64_t position) const {
    std::uint64_t low = 0;
    for (std::uint64_t high = count(); low < high;) {
      const std::uint64_t middle = low + (high - low) / 2;
      if (start(middle) + length_ > position) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

 private:
  std::uint64_t first_ = 0;
  std::uint64_t length_ = 1;
  std::uint64_t count_ = 1;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> outer_axes_;  // The innermost is first.
};

bool slice_fits(const TensorSpec& whole, std::span<const std::int64_t> corner,
                const TensorSpec& slice) {
  const std::size_t axes = whole.shape.size();
  if (slice.dtype != whole.dtype || slice.shape.size() != axes || corner.size() != axes) {
    return false;
  }
  for (std::size_t axis = 0; axis < axes; ++axis) {
    if (corner[axis] < 0 || corner[axis] > whole.shape[axis] - slice.shape[axis]) return false;
  }
  return whole.element_bits() >= 8 || slice.shape == whole.shape;
}

[[noreturn]] void fail_slices(const TensorSpec& whole) {
  fail(ErrorKind::kDamaged, "The slices of a tensor of shape {} do not make it up.",
       to_json(Value::list_of(whole.shape)));
}

// Returns the tensors in a safetensors file's header, with offsets from the start of the file.
std::vector<StoredTensor> tensors_in_header(File& file) {
  constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;
  const std::uint64_t size = file.info().size;
  std::string header(sizeof size, '\0');
  std::uint64_t length = UINT64_MAX;
  if (file.read(0, header) == sizeof length) std::memcpy(&length, header.data(), sizeof length);
  if (length > kMaxHeaderBytes || sizeof length + length > size) refuse("It has no whole header.");
  header.resize(length);
  file.read(sizeof length, header);
  const std::uint64_t start = sizeof length + length;
  const Value entries = parse_lenient_json(trim(header));
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : entries.map()) {
    if (name == "__metadata__") continue;
    TensorSpec spec{name, "torch", entry.at("dtype").string()};
    for (const Value& extent : entry.at("shape").list()) spec.shape.push_back(extent.integer());
    const std::uint64_t begin = item_at(entry.at("data_offsets"), 0).count();
    const std::uint64_t end = item_at(entry.at("data_offsets"), 1).count();
    if (end > size - start || begin + spec.bytes() != end) {
      refuse("The tensor '{}' does not fit its place.", name);
    }
    tensors.push_back({std::move(spec), 0, start + begin});
  }
  return tensors;
}

}  // namespace

TensorSource::TensorSource(ReadableFiles& files, std::string directory, Manifest manifest)
    : files_(&files),
      directory_(std::move(directory)),
      manifest_(std::move(manifest)),
      checks_(manifest_.files.size()) {
  if (!manifest_.state) return;
  state_.structure = std::move(manifest_.state->structure);
  for (StoredTensor& tensor : manifest_.state->tensors) {
    state_.tensors.push_back(std::move(tensor.spec));
    places_.push_back({tensor.file, tensor.offset});
  }
  manifest_.state.reset();
}

std::vector<std::string> TensorSource::tensor_files() const {
  std::set<std::string> paths;
  for (const Place& place : places_) paths.insert(manifest_.files[place.file].path);
  return {paths.begin(), paths.end()};
}

void TensorSource::add_safetensors(const std::string& relative) {
  const std::string path = join_path(directory_, relative);
  const auto file = static_cast<std::size_t>(
      std::ranges::find(manifest_.files, relative, &FileEntry::path) - manifest_.files.begin());
  if (file == manifest_.files.size()) {
    manifest_.files.push_back({relative});
    checks_.emplace_back().has_passed = true;  // It has no checksum.
  }
  const std::unique_ptr<File> opened = files_ != nullptr ? files_->open(path) : nullptr;
  if (!opened) fail_storage("open", path, ENOENT);
  try {
    for (StoredTensor& tensor : tensors_in_header(*opened)) {
      state_.tensors.push_back(std::move(tensor.spec));
      places_.push_back({file, tensor.offset});
    }
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kStorage) throw;
    fail(ErrorKind::kDamaged, "{} is not a sound safetensors file. {}", path, error.what());
  }
}

void TensorSource::verify(std::size_t file) const {
  const std::scoped_lock lock(checks_[file].mutex);
  if (checks_[file].has_passed) return;
  read_verified(*files_, directory_, Manifest{.files = {manifest_.files[file]}}, {}, 1);
  checks_[file].has_passed = true;
}

void TensorSource::verify_rest(std::size_t threads) const {
  parallel_for(checks_.size(), threads, [this](std::size_t file) {
    if (check_) check_();
    verify(file);
  });
}

TensorStream::TensorStream(const TensorSource& source, const WholeTensor& tensor)
    : source_(source),
      tensor_(tensor),
      codec_(tensor.spec),
      elements_(tensor.spec.bytes() / codec_.element_bytes()) {
  for (const WholeTensor::Slice& slice : tensor.slices) {
    if (slice.tensor >= source.tensors().size() ||
        !slice_fits(tensor.spec, slice.corner, source.tensors()[slice.tensor])) {
      fail_slices(tensor.spec);
    }
  }
}

bool TensorStream::next(std::string& chunk) {
  if (source_.check_) source_.check_();
  const std::uint64_t count = std::min<std::uint64_t>(kChunkElements, elements_ - position_);
  chunk.resize(count * codec_.element_bytes());
  if (count == 0) return false;
  std::uint64_t filled = 0;
  for (const WholeTensor::Slice& slice : tensor_.slices) {
    filled += read_slice(slice, chunk);
    file_.reset();
  }
  if (filled != count) fail_slices(tensor_.spec);
  position_ += count;
  return true;
}

void TensorStream::decode(std::string_view chunk, std::vector<double>& numbers) const {
  numbers.resize(chunk.size() / codec_.element_bytes() * codec_.numbers_per_element());
  codec_.decode(chunk, numbers);
}

// Copies the slice's share of the chunk, and returns the number of its elements.
std::uint64_t TensorStream::read_slice(const WholeTensor::Slice& slice, std::string& chunk) {
  const std::size_t width = codec_.element_bytes();
  const std::vector<std::int64_t>& extents = source_.tensors()[slice.tensor].shape;
  if (extents == tensor_.spec.shape) {
    read_stored(slice.tensor, position_ * width, chunk);
    return chunk.size() / width;
  }
  const SliceRuns runs(tensor_.spec.shape, slice.corner, extents);
  const std::uint64_t end = position_ + chunk.size() / width;
  std::uint64_t filled = 0;
  for (std::uint64_t run = runs.first_to_end_after(position_); run < runs.count(); ++run) {
    const std::uint64_t start = runs.start(run);
    if (start >= end) break;
    const std::uint64_t from = std::max(start, position_);
    const std::uint64_t count = std::min(start + runs.length(), end) - from;
    read_stored(slice.tensor, (run * runs.length() + from - start) * width,
                std::span(chunk).subspan((from - position_) * width, count * width));
    filled += count;
  }
  return filled;
}

void TensorStream::read_stored(std::size_t tensor, std::uint64_t offset, std::span<char> into) {
  const StateView& state = source_.state_;
  if (source_.files_ == nullptr) {
    std::string_view bytes = state.data[tensor];
    if (state.is_on_device(tensor)) {
      const auto [copy, is_new] = fetched_.try_emplace(tensor, state.tensors[tensor].bytes(), '\0');
      if (is_new) state.copy_tensor(tensor, copy->second.data());
      bytes = copy->second;
    }
    bytes.copy(into.data(), into.size(), offset);
    return;
  }
  const TensorSource::Place& place = source_.places_[tensor];
  const std::string& name = source_.manifest_.files[place.file].path;
  if (!file_) {
    source_.verify(place.file);
    file_ = source_.files_->open(join_path(source_.directory_, name));
  }
  if (!file_ || file_->read(place.offset + offset, into) != into.size()) {
    fail(ErrorKind::kDamaged, "The checkpoint {} is damaged: {} changed while it was being read.",
         source_.directory_, name);
  }
}

}  // namespace waypost
