#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"
#include "store/shared_buffer.h"

namespace waypost {

// A dense, row-major, little-endian array.
struct TensorSpec {
  std::string name;
  // The type that a loader should build: "torch", "numpy", "bytes", "pickle" and so on.
  std::string kind;
  std::string dtype;  // The dtype has its name from safetensors.
  std::vector<std::int64_t> shape;

  // element_bits and bytes throw on an unknown dtype, and bytes also on an impossible shape.
  std::size_t element_bits() const;
  std::uint64_t bytes() const;

  Value to_value() const;
  static TensorSpec from_value(const Value& value);
};

// Callbacks that reach the tensors on an accelerator, whose runtime the engine does not link to.
struct DeviceAccess {
  // Starts copying each tensor i to offsets[i] of the buffer. Returns a pipe if the copy continues
  // in the background: see PooledBuffer::filling.
  std::function<Descriptor(const SharedBuffer& buffer, std::span<const std::uint64_t> offsets)>
      snapshot;
  // Copies one tensor before it returns. Several threads may call it at once.
  std::function<void(std::size_t tensor, char* destination)> fetch;
};

// A view of a user's dict. In `structure`, {"$tensor": i} stands for tensors[i], whose bytes are
// data[i]. The caller keeps those bytes alive. Its const methods are thread-safe.
struct StateView {
  Value structure;
  std::vector<TensorSpec> tensors;
  std::vector<std::string_view> data;  // An entry is empty for a tensor on a device.
  DeviceAccess device;                 // It is empty unless a tensor is on a device.

  bool is_on_device(std::size_t tensor) const {
    return data[tensor].size() < tensors[tensor].bytes();
  }
  void copy_tensor(std::size_t tensor, char* destination) const;
};

}  // namespace waypost
