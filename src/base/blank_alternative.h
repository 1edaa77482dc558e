#pragma once

#include <cstddef>
#include <variant>

namespace waypost {

// Returns the variant's alternative of that index, default-constructed. Too large an index gives
// the last.
template <class Variant, std::size_t I = 0>
Variant blank_alternative(std::size_t index) {
  if constexpr (I + 1 < std::variant_size_v<Variant>) {
    if (index != I) return blank_alternative<Variant, I + 1>(index);
  }
  return Variant(std::in_place_index<I>);
}

}  // namespace waypost
