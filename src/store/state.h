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
  // What a loader should build from it: "torch", "numpy", "bytes", "pickle" and so on.
  std::string kind;
  std::string dtype;  // As safetensors names it.
  std::vector<std::int64_t> shape;

  // Both throw on an unknown dtype; bytes also on an impossible shape.
  std::size_t element_bits() const;
  std::uint64_t bytes() const;

  Value to_value() const;
  static TensorSpec from_value(const Value& value);
};

// Reaches the tensors that lie on an accelerator, whose runtime the engine does not link to.
struct DeviceAccess {
  // Has tensor i copied to offsets[i] of the buffer. Returns a descriptor if that goes on behind
  // the caller: see PooledBuffer::filling.
  std::function<Descriptor(const SharedBuffer& buffer, std::span<const std::uint64_t> offsets)>
      snapshot;
  // Copies one tensor now. Called from several threads.
  std::function<void(std::size_t tensor, char* destination)> fetch;
};

// A user's dict, over memory that someone else keeps alive. In `structure`, {"$tensor": i} stands
// for tensors[i], whose bytes are data[i].
struct StateView {
  Value structure;
  std::vector<TensorSpec> tensors;
  std::vector<std::string_view> data;  // Empty for a tensor on a device.
  DeviceAccess device;                 // Empty unless there is one.

  bool is_on_device(std::size_t tensor) const {
    return data[tensor].size() < tensors[tensor].bytes();
  }
  void copy_tensor(std::size_t tensor, char* destination) const;
};

}  // namespace waypost
