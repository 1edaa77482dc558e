#pragma once

#include <string>
#include <vector>

#include "base/filesystem.h"
#include "store/state.h"

namespace waypost {

// One safetensors file of a state, ready to be written.
struct TensorFile {
  std::string name;
  std::string header;  // With its length prefix and padding.
  std::vector<std::size_t> tensors;
  std::vector<std::uint64_t> offsets;  // Of each of those, from the start of the file.
  std::uint64_t size = 0;

  std::string hash(const StateView& state) const;
  void write(const StateView& state, File& file) const;
};

TensorFile plan_tensor_file(const StateView& state, std::string name,
                            std::vector<std::size_t> tensors);

// A file for each large tensor, and shared files for the small ones. The same tensors always give
// the same bytes, so an unchanged tensor is an unchanged file.
std::vector<TensorFile> plan_tensor_files(const StateView& state);

}  // namespace waypost
