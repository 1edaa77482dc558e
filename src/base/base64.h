#pragma once

#include <string>
#include <string_view>

namespace waypost {

// RFC 4648, with padding.
std::string to_base64(std::string_view bytes);
std::string from_base64(std::string_view encoded);

}  // namespace waypost
