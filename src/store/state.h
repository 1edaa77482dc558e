#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"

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

// A user's dict, over memory that someone else keeps alive. In `structure`, {"$tensor": i} stands
// for tensors[i], whose bytes are data[i].
struct StateView {
  Value structure;
  std::vector<TensorSpec> tensors;
  std::vector<std::string_view> data;
};

}  // namespace waypost
