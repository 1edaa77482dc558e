#pragma once

#include <span>
#include <string_view>

#include "store/state.h"

namespace waypost {

// Converts between the bytes of one dtype and doubles. A complex element is two numbers. The dtypes
// of fewer than 8 bits have no numbers here, and each of their bytes counts as an element. It is a
// plain value.
class ValueCodec {
 public:
  struct Format;

  explicit ValueCodec(const TensorSpec& spec);

  std::size_t element_bytes() const { return element_bytes_; }
  std::size_t numbers_per_element() const { return numbers_per_element_; }
  bool can_be_non_finite() const;
  bool can_encode() const;

  // `numbers` has room for exactly the elements in `bytes`.
  void decode(std::string_view bytes, std::span<double> numbers) const;
  // Rounds to the nearest value, and ties to even. The numbers must be within the dtype's range.
  void encode(std::span<const double> numbers, char* bytes) const;

 private:
  const Format* format_ = nullptr;
  std::size_t element_bytes_ = 1;
  std::size_t numbers_per_element_ = 0;
};

}  // namespace waypost
