#include "store/state.h"

#include <array>
#include <cstring>

#include "base/fail.h"

namespace waypost {

std::size_t TensorSpec::element_bits() const {
  using Width = std::pair<std::string_view, std::size_t>;
  static constexpr std::array kWidths = std::to_array<Width>(
      {{"F32", 32},    {"BF16", 16},   {"F16", 16},        {"F64", 64},        {"I64", 64},
       {"U8", 8},      {"I32", 32},    {"I16", 16},        {"I8", 8},          {"BOOL", 8},
       {"U16", 16},    {"U32", 32},    {"U64", 64},        {"C64", 64},        {"F8_E4M3", 8},
       {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F6_E2M3", 6},
       {"F6_E3M2", 6}, {"F4", 4}});
  for (const auto& [known, bits] : kWidths) {
    if (known == dtype) return bits;
  }
  refuse("The tensor '{}' has the unknown dtype '{}'.", name, dtype);
}

std::uint64_t TensorSpec::bytes() const {
  auto bits = static_cast<std::int64_t>(element_bits());
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bits, extent, &bits)) {
      refuse("The tensor '{}' has an impossible shape.", name);
    }
  }
  if (bits % 8 != 0) refuse("The tensor '{}' does not fill a whole number of bytes.", name);
  return static_cast<std::uint64_t>(bits / 8);
}

Value TensorSpec::to_value() const {
  return Value::Map{
      {"name", name}, {"kind", kind}, {"dtype", dtype}, {"shape", Value::list_of(shape)}};
}

TensorSpec TensorSpec::from_value(const Value& value) {
  TensorSpec spec{value.at("name").string(), value.at("kind").string(), value.at("dtype").string()};
  for (const Value& extent : value.at("shape").list()) spec.shape.push_back(extent.integer());
  return spec;
}

void StateView::copy_tensor(std::size_t tensor, char* destination) const {
  if (is_on_device(tensor)) {
    device.fetch(tensor, destination);
  } else if (!data[tensor].empty()) {
    // The source and the destination overlap when a dict is loaded into itself.
    std::memmove(destination, data[tensor].data(), data[tensor].size());
  }
}

}  // namespace waypost
