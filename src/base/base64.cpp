#include "base/base64.h"

#include "base/fail.h"

namespace waypost {
namespace {

constexpr std::string_view kDigits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

}  // namespace

std::string to_base64(std::string_view bytes) {
  std::string encoded;
  std::uint32_t pending = 0;
  unsigned bits = 0;
  for (const char byte : bytes) {
    pending = (pending << 8U) | static_cast<unsigned char>(byte);
    for (bits += 8; bits >= 6; bits -= 6) encoded += kDigits[(pending >> (bits - 6)) & 63U];
  }
  if (bits > 0) encoded += kDigits[(pending << (6 - bits)) & 63U];
  encoded.append((4 - encoded.size() % 4) % 4, '=');
  return encoded;
}

std::string from_base64(std::string_view encoded) {
  while (encoded.ends_with('=')) encoded.remove_suffix(1);
  std::string bytes;
  std::uint32_t pending = 0;
  unsigned bits = 0;
  for (const char digit : encoded) {
    const std::size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) refuse("Expected base64 text.");
    pending = (pending << 6U) | static_cast<std::uint32_t>(value);
    bits += 6;
    if (bits >= 8) {
      bits -= 8;
      bytes += static_cast<char>(pending >> bits);
    }
  }
  return bytes;
}

}  // namespace waypost
