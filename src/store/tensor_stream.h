#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "store/manifest.h"
#include "store/value_codec.h"

// Reads tensors a chunk at a time, so that the memory does not depend on their size.
namespace waypost {

// A tensor as its user sees it, and the stored tensors that it is made of.
struct WholeTensor {
  struct Slice {
    std::vector<std::int64_t> corner;
    std::size_t tensor = 0;
  };

  TensorSpec spec;
  std::vector<Slice> slices;
};

// The stored tensors of one checkpoint. A file is verified just before its first read, which then
// finds it in the page cache. The caller keeps the files, or the state's memory, alive. Its const
// methods are thread-safe.
class TensorSource {
 public:
  // A directory of plain files has an empty manifest.
  TensorSource(ReadableFiles& files, std::string directory, Manifest manifest);
  explicit TensorSource(StateView state) : state_(std::move(state)) {}

  const Value& about() const { return manifest_.about; }
  const Value& structure() const { return state_.structure; }
  const std::vector<TensorSpec>& tensors() const { return state_.tensors; }
  // Returns the paths of the files that hold `tensors`.
  std::vector<std::string> tensor_files() const;

  // Appends the tensors of a safetensors file among the checkpoint's other files.
  void add_safetensors(const std::string& relative);
  // `check` is called before each chunk, on any thread, and may throw to end the reading.
  void before_each_chunk(std::function<void()> check) { check_ = std::move(check); }
  // Verifies the files that no read has verified.
  void verify_rest(std::size_t threads) const;

 private:
  friend class TensorStream;

  struct Place {
    std::size_t file = 0;
    std::uint64_t offset = 0;
  };
  struct FileCheck {
    std::mutex mutex;
    bool has_passed = false;
  };

  void verify(std::size_t file) const;

  ReadableFiles* files_ = nullptr;
  std::string directory_;
  Manifest manifest_;
  StateView state_;  // It has no data if the checkpoint is in files.
  std::vector<Place> places_;
  mutable std::deque<FileCheck> checks_;
  std::function<void()> check_;
};

// Gives a tensor's elements in row-major order, whatever slices they are stored in. The source and
// the tensor must outlive it. It is not thread-safe.
class TensorStream {
 public:
  static constexpr std::size_t kChunkElements = 64U << 10U;

  // Throws kDamaged if a slice does not fit the tensor.
  TensorStream(const TensorSource& source, const WholeTensor& tensor);

  const ValueCodec& codec() const { return codec_; }
  // Replaces `chunk` with the next elements. Returns false at the end.
  bool next(std::string& chunk);
  // Replaces `numbers` with those of a chunk.
  void decode(std::string_view chunk, std::vector<double>& numbers) const;

 private:
  std::uint64_t read_slice(const WholeTensor::Slice& slice, std::string& chunk);
  void read_stored(std::size_t tensor, std::uint64_t offset, std::span<char> into);

  const TensorSource& source_;
  const WholeTensor& tensor_;
  ValueCodec codec_;
  std::uint64_t elements_;
  std::uint64_t position_ = 0;
  // A file is open only during `next`, so that many streams need few descriptors.
  std::unique_ptr<File> file_;
  std::map<std::size_t, std::string> fetched_;  // A device gives only whole tensors.
};

}  // namespace waypost
