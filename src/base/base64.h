#pragma once

#include <string>
#include <string_view>

namespace waypost {

// These use the alphabet and the padding of RFC 4648. Decoding throws kInvalid on other characters.
std::string to_base64(std::string_view bytes);
std::string from_base64(std::string_view encoded);

}  // namespace waypost
