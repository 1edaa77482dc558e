#pragma once

#include <memory>
#include <string>
#include <vector>

#include "store/manifest.h"

namespace waypost {

// One safetensors file of a state, ready to be written.
struct TensorFile {
  std::string name;
  std::string header;  // It includes the length prefix and the padding.
  std::vector<std::size_t> tensors;
  std::vector<std::uint64_t> offsets;  // The offset of each tensor from the start of the file.
  std::uint64_t size = 0;
};

// `metadata` is null, or a map of texts for the header.
TensorFile plan_tensor_file(const StateView& state, std::string name,
                            std::vector<std::size_t> tensors, const Value& metadata = {});

// Plans a file for each large tensor, and groups the small ones. The same tensors always give the
// same bytes, so an unchanged tensor is an unchanged file.
std::vector<TensorFile> plan_tensor_files(const StateView& state);

// Returns the manifest's description of a state whose files are listed in order from index `first`.
StoredState locate_tensors(const StateView& state, const std::vector<TensorFile>& files,
                           std::size_t first);

// The bytes of one tensor file, in parts. It fetches the tensors that are on a device and owns
// those copies. The state's memory and the TensorFile must outlive it. It is thread-safe.
class TensorFileContents {
 public:
  TensorFileContents(const StateView& state, const TensorFile& file);

  std::span<const std::string_view> parts() const { return parts_; }
  FileEntry entry() const;

 private:
  const TensorFile& file_;
  std::vector<std::string> fetched_;
  std::vector<std::string_view> parts_;
};

}  // namespace waypost
